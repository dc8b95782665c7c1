#include "conf/syntax/table.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "conf/syntax/spelling.h"

uint64_t field_load(const struct field *field, const void *value)
{
    switch (field->size) {
    case 1:
        return *(const uint8_t *)value;
    case 2:
        return *(const uint16_t *)value;
    case 4:
        return *(const uint32_t *)value;
    default:
        return *(const uint64_t *)value;
    }
}

void field_store(const struct field *field, void *value, uint64_t number)
{
    switch (field->size) {
    case 1:
        *(uint8_t *)value = (uint8_t)number;
        break;
    case 2:
        *(uint16_t *)value = (uint16_t)number;
        break;
    case 4:
        *(uint32_t *)value = (uint32_t)number;
        break;
    default:
        *(uint64_t *)value = number;
    }
}

struct phrase field_wanted(const struct field *field)
{
    struct phrase out = {""};
    const char *const *choices = field->choices;
    if (!choices)
        snprintf(out.text, sizeof(out.text), "%s", field->type->noun);
    for (size_t i = 0; choices && choices[i]; i++) {
        const char *joint = choices[i + 1] ? ", " : " or ";
        size_t used = strlen(out.text);
        snprintf(out.text + used, sizeof(out.text) - used, "%s%s", i ? joint : "", choices[i]);
    }
    return out;
}

bool field_applies(const struct shape *shape, const struct field *field, const void *item)
{
    const struct field *kind = &shape->fields[0];
    return !field->kinds || (field->kinds & KIND(field_load(kind, field_value(kind, item))));
}

const struct field *shape_find(const struct shape *shape, bool is_directive, const char *typed,
                               size_t length)
{
    for (const struct field *field = shape->fields; field->name; field++)
        if (field->role != FIELD_WORD && (field->role == FIELD_DIRECTIVE) == is_directive &&
            spell_is_keyword(typed, length, field->name))
            return field;
    return NULL;
}

const struct field *element_directive(const struct field *field, const void *element)
{
    for (const struct conf_given *note = ((const struct item *)element)->given;
         note && field->shares_list; note = note->next)
        if (note->field && note->field->shares_list && note->field->at == field->at)
            return note->field;
    return field;
}

bool shape_has_block(const struct shape *shape, const void *item)
{
    for (const struct field *field = shape->fields; field->name; field++)
        if (field->role == FIELD_DIRECTIVE && field_applies(shape, field, item))
            return true;
    return false;
}

struct conf_given *item_note(const void *item, const struct field *field)
{
    struct conf_given *note = ((const struct item *)item)->given;
    while (note && note->field != field)
        note = note->next;
    return note;
}

const struct conf_given *item_given(const void *item, const char *name)
{
    const struct conf_given *note = ((const struct item *)item)->given;
    while (note && (!note->field || strcmp(note->field->name, name) != 0))
        note = note->next;
    return note;
}

struct conf_given *item_add_note(struct loader *loader, void *item, const struct field *field,
                                 struct conf_location location)
{
    struct conf_given *note = item_note(item, field);
    if (note)
        return note;
    struct item *head = item;
    note = arena_take(loader->kept, sizeof(*note));
    if (note) {
        *note = (struct conf_given){.next = head->given, .field = field, .location = location};
        head->given = note;
    }
    return note;
}

const char *note_secret(const struct conf_given *note, size_t index)
{
    if (note && !note->field->count_at)
        return note->secret;
    return note && index < note->element_count ? note->element_secrets[index] : NULL;
}

bool item_has(const void *item, const char *name)
{
    const struct conf_given *note = item_given(item, name);
    return note && !note->is_bad;
}

bool item_is_valid(const void *item)
{
    const struct conf_given *note = ((const struct item *)item)->given;
    while (note && note->field && !note->is_bad)
        note = note->next;
    return !note;
}

struct phrase item_quote(const struct loader *loader, const void *item, const char *name,
                         const char *value)
{
    const struct conf_given *note = item_given(item, name);
    return loader_quote(loader, value, note ? note->secret : NULL);
}

static void fill_default(struct loader *loader, const struct field *field, void *item)
{
    const struct conf_given *top = field->inherits ? item_note(loader->conf, field) : NULL;
    if (top && top->inherited) {
        memcpy(field_value(field, item), top->inherited, field->size);
        struct conf_given *note = item_add_note(loader, item, field, top->location);
        if (note) {
            note->secret = top->secret;
            note->is_inherited = true;
        }
    } else if (field->preset) {
        struct word word = {.text = field->preset, .length = strlen(field->preset)};
        struct value_input input = {loader, field, &word, "/", NULL};
        struct failure failure;
        int result UNUSED = field->type->parse(&input, field_value(field, item), &failure);
        assert(result == 0 || !loader_is_running(loader));
    }
}

void item_complete(struct loader *loader, const char *name, const struct shape *shape, void *item)
{
    for (const struct field *field = shape->fields; field->name; field++) {
        if (!field_applies(shape, field, item))
            continue;
        if (!item_note(item, field)) {
            fill_default(loader, field, item);
            if (field->is_required && !item_note(item, NULL))
                loader_error(loader, ((struct item *)item)->location, "this %s%s needs \"%s%s\"",
                             name, field->role == FIELD_DIRECTIVE ? " block" : "", field->name,
                             field->role == FIELD_OPTION ? "=" : "");
        }
        for (size_t i = 0; field->shape && i < *field_count(field, item); i++)
            if (element_directive(field, field_element(field, item, i)) == field)
                item_complete(loader, field->name, field->shape, field_element(field, item, i));
    }
    if (shape->finish && loader_is_running(loader))
        shape->finish(loader, item);
}
