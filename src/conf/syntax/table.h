// The types behind the tables in directives/, which drive parsing, defaults and printing.
//
// An item is a struct that a directive fills, such as mirror_conf. A shape is the table for one
// type of item. It has a row, called a field, for each word, option or inner directive:
//
//     mirror file /tmp/a.pcapng keep=5        listen web { relay copy }
//            WORD WORD          OPTION               WORD  DIRECTIVE
//
// A field holds a value, which its type parses and prints, or an array of items of another shape.
// Each item also keeps a note (struct conf_given) for each field that was written. Notes tell a
// written value from a default, and give messages their locations.
//
// To add a directive, add a struct member, a row in a *directives.c, and an entry in the manual.
#pragma once

#include "conf/syntax/lexer.h"

enum field_role {
    FIELD_DIRECTIVE, // a statement in the item's block
    FIELD_WORD,      // a required word, in the order of the table
    FIELD_OPTION,    // key=value
    FIELD_FLAG,      // a bare key that sets a bool
};

struct field {
    const char *name; // NULL ends a table
    enum field_role role;
    size_t at;       // the offset of the value, or of an array's pointer
    size_t size;     // of the value, or of one element
    size_t count_at; // the offset of an array's count; 0 for a single value
    const struct value_type *type;
    const struct shape *shape;

    const char *preset; // the default, as it would be typed; without one the value stays zero
    bool is_required;
    bool may_be_empty; // a list of words that may have none
    bool is_timing;    // left out of item_hash
    bool is_secret;    // printed only with --show-secrets; unquoted_secret.c must know its name
    bool is_binary;    // may contain NUL bytes
    bool shares_list;  // shares its array with adjacent fields, to keep the written order
    bool repeats;      // may be given again; needs an array
    bool inherits;     // may be written at the top level, as the default for every block
    unsigned kinds;    // KIND() bits: the values of the first word that allow this field; 0: all
    // Whether the field has no effect on this item, and so is not printed. May be NULL.
    bool (*is_unused)(const void *item);

    uint64_t min, max;          // of a number, size or duration
    const char *zero_word;      // a keyword that stands for the number 0, such as `auto`
    const char *const *choices; // in the order of their enum, then NULL
};

struct value_input {
    struct loader *loader;
    const struct field *field;
    struct word *word;      // of an option, the part after =
    const char *folder;     // where a relative path starts
    struct arguments *rest; // the following words, for a value of several; NULL for a preset
};

struct value_type {
    const char *noun; // as in "workers needs a number"
    // Returns 0 or a negative errno. The message must not repeat the word, which may be a secret.
    int (*parse)(const struct value_input *input, void *value, struct failure *failure);
    // Appends one word that parses back to the same value.
    void (*print)(const struct field *field, const void *value, struct text *out);
    bool has_unit;
};

#define VALUE_AT(item, member) .at = offsetof(item, member), .size = sizeof(((item *)0)->member)
#define ARRAY_AT(item, member, count)                                                              \
    .at = offsetof(item, member), .size = sizeof(*((item *)0)->member),                            \
    .count_at = offsetof(item, count)
#define KIND(value) (1U << (value))

// The first members of every item.
struct item {
    struct conf_location location;
    struct conf_given *given;
};

struct shape {
    const struct field *fields;
    // Runs after the defaults are filled in, even if the item has bad values. May be NULL.
    void (*finish)(struct loader *loader, void *item);
    // Whether printing leaves the item out. May be NULL.
    bool (*is_implied)(const void *item);
};

// A note that a field of an item was written. An array has one note, located at its first element.
struct conf_given {
    struct conf_given *next;
    const struct field *field; // NULL: after an error, any field may have been missed
    struct conf_location location;
    const char *secret;           // see struct word
    const char **element_secrets; // the same for each value of an array
    size_t element_count;
    bool is_bad;
    bool is_inherited; // in a block: the value came from the top level
    void *inherited;   // at the top level: the default that blocks copy
};

extern const struct shape conf_shape;

static inline void *field_value(const struct field *field, const void *item)
{
    return (char *)item + field->at;
}

static inline size_t *field_count(const struct field *field, const void *item)
{
    return (size_t *)(void *)((char *)item + field->count_at);
}

static inline void *field_element(const struct field *field, const void *item, size_t index)
{
    return *(char **)field_value(field, item) + index * field->size;
}

// Read and write an integer, enum or bool of any width.
uint64_t field_load(const struct field *field, const void *value);
void field_store(const struct field *field, void *value, uint64_t number);

// Describes the valid values, as in "a duration, such as 5s" or "auto, splice or copy".
struct phrase field_wanted(const struct field *field);

// Whether an item of this kind has the field.
bool field_applies(const struct shape *shape, const struct field *field, const void *item);

// These return NULL if there is none.
const struct field *shape_find(const struct shape *shape, bool is_directive, const char *typed,
                               size_t length);
struct conf_given *item_note(const void *item, const struct field *field);
const struct conf_given *item_given(const void *item, const char *name);

// The secret of an array's element, or of a single value; see struct word. `note` may be NULL.
const char *note_secret(const struct conf_given *note, size_t index);

// The directive that wrote an element of `field`'s array. With `shares_list`, it may be another
// field.
const struct field *element_directive(const struct field *field, const void *element);

// Whether the item takes a block.
bool shape_has_block(const struct shape *shape, const void *item);

// Returns the field's note, and creates it if needed. Returns NULL if memory ran out.
struct conf_given *item_add_note(struct loader *loader, void *item, const struct field *field,
                                 struct conf_location location);

// Whether the field was written, with a valid value.
bool item_has(const void *item, const char *name);

// Whether all of the item's own values are valid. Items inside it do not count.
bool item_is_valid(const void *item);

// loader_quote for `value`, which came from the field `name`.
struct phrase item_quote(const struct loader *loader, const void *item, const char *name,
                         const char *value);

// Fills in defaults, reports missing fields and runs `finish`, for the item and all items inside
// it. `name` is the item's directive.
void item_complete(struct loader *loader, const char *name, const struct shape *shape, void *item);
