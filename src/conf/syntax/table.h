// The table of directives, which drives parsing, defaults and printing.
//
// A shape describes one struct of conf.h, called an item, and has a field for each thing that can
// be written about it:
//
//     mirror file /tmp/a.pcapng keep=5        listen web { relay copy }
//            WORD WORD          OPTION               WORD  DIRECTIVE
//
// A field holds a value, which its type parses and prints, or an array of items of another shape.
// So a new directive is a member in conf.h, a row in a *directives.c, and a part of the manual.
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
    size_t at, size; // of the value or, for an array, of its pointer and of one element
    size_t count_at; // of an array's count; 0 for a single value
    const struct value_type *type;
    const struct shape *shape;

    const char *preset; // the default, as it would be typed; without one the value stays zero
    bool is_required;
    bool may_be_empty; // a list of words that may have none
    bool is_timing;    // print_hash leaves it out
    bool is_secret;    // printed only with --show-secrets
    bool shares_list;  // with its neighbours of the same array, in the order written
    bool repeats;      // may be given again; needs an array
    bool inherits;     // may stand at the top, as the default for every block
    unsigned kinds;    // the values of the item's first word that have this field, as bits; 0: all

    uint64_t least, max;        // of a number, size or duration
    const char *zero_word;      // of a number: what stands for 0, as `auto` does
    const char *const *choices; // in the order of their enum, then NULL
};

#define VALUE_AT(item, member) .at = offsetof(item, member), .size = sizeof(((item *)0)->member)
#define ARRAY_AT(item, member, count)                                                              \
    .at = offsetof(item, member), .size = sizeof(*((item *)0)->member),                            \
    .count_at = offsetof(item, count)
#define KIND(value) (1U << (value))

// How every item begins.
struct item {
    struct conf_location location;
    struct conf_given *given;
};

struct shape {
    const struct field *fields;
    // Runs once the defaults are in, on an item with bad values too. May be NULL.
    void (*finish)(struct loader *loader, void *item);
    // Whether printing leaves the item out. May be NULL.
    bool (*is_implied)(const void *item);
};

// An item's note that a field was written. An array has one, for its first element.
struct conf_given {
    struct conf_given *next;
    const struct field *field; // NULL notes that an error may have hidden any field
    struct conf_location location;
    const char *secret;           // see struct word
    const char **element_secrets; // the same for each value of an array
    size_t element_count;
    bool is_bad;
    void *inherited; // at the top: the value, for blocks to copy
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

// Integers, enums and bools of any width.
uint64_t field_load(const struct field *field, const void *value);
void field_store(const struct field *field, void *value, uint64_t number);

// Whether an item of this kind has the field.
bool field_applies(const struct shape *shape, const struct field *field, const void *item);

// These return NULL if there is none.
const struct field *shape_find(const struct shape *shape, bool is_directive, const char *typed,
                               size_t length);
struct conf_given *item_note(const void *item, const struct field *field);
const struct conf_given *item_given(const void *item, const char *name);

// The secret of an array's element, or of a single value; see struct word. `note` may be NULL.
const char *note_secret(const struct conf_given *note, size_t index);

// The directive that wrote an element of `field`'s array, which may be a neighbour of `field`.
const struct field *element_directive(const struct field *field, const void *element);

// Whether the item takes a block.
bool shape_has_block(const struct shape *shape, const void *item);

// Returns the field's note, new if it had none, or NULL if memory ran out.
struct conf_given *item_add_note(struct loader *loader, void *item, const struct field *field,
                                 struct conf_location location);

// Whether the field was given with a good value.
bool item_has(const void *item, const char *name);

// Whether every value given to the item itself is good.
bool item_is_sound(const void *item);

// `value`, which came from the field `name`, as messages may show it.
struct phrase item_quote(const struct loader *loader, const void *item, const char *name,
                         const char *value);

// Fills in defaults, reports what is missing and runs `finish`, for the item and all below it.
// `name` is that of its directive.
void item_complete(struct loader *loader, const char *name, const struct shape *shape, void *item);
