#include "conf/syntax/printer.h"

struct printer {
    struct text *out;
    bool show_secrets, skips_timings;
    int indent;
};

static void print_block(struct printer *printer, const struct shape *shape, const void *item);

static bool has_value(const struct shape *shape, const struct field *field, const void *item)
{
    return field_applies(shape, field, item) && (field->preset || item_note(item, field)) &&
           !(field->is_unused && field->is_unused(item));
}

static void print_value(struct printer *printer, const struct field *field, const void *item)
{
    const struct conf_given *note = item_note(item, field);
    for (size_t i = 0; i < (field->count_at ? *field_count(field, item) : 1); i++) {
        const char *secret = field->is_secret ? "[hidden]" : note_secret(note, i);
        if (i > 0 && field->role == FIELD_OPTION)
            text_printf(printer->out, " %s=", field->name);
        else if (i > 0)
            text_add(printer->out, " ");
        const void *value =
            field->count_at ? field_element(field, item, i) : field_value(field, item);
        if (secret && !printer->show_secrets)
            text_printf(printer->out, "\"%s\"", secret);
        else
            field->type->print(field, value, printer->out);
    }
}

static void print_item(struct printer *printer, const struct field *directive, const void *item)
{
    const struct shape *shape = directive->shape;
    struct text *out = printer->out;
    if (shape->is_implied && shape->is_implied(item))
        return;
    bool has_block = shape_has_block(shape, item);
    text_printf(out, "%s%*s%s", has_block && !printer->indent ? "\n" : "", printer->indent, "",
                directive->name);
    for (const struct field *field = shape->fields; field->name; field++) {
        if (field->role == FIELD_DIRECTIVE || !has_value(shape, field, item) ||
            (field->is_timing && printer->skips_timings))
            continue;
        text_printf(out, " %s%s", field->role == FIELD_WORD ? "" : field->name,
                    field->role == FIELD_OPTION ? "=" : "");
        if (field->role != FIELD_FLAG)
            print_value(printer, field, item);
    }
    if (has_block) {
        text_add(out, " {\n");
        printer->indent += 4;
        print_block(printer, shape, item);
        printer->indent -= 4;
        text_printf(out, "%*s}", printer->indent, "");
    }
    text_add(out, "\n");
}

static void print_line(struct printer *printer, const struct field *field, const void *item)
{
    text_printf(printer->out, "%*s%s ", printer->indent, "", field->name);
    print_value(printer, field, item);
    text_add(printer->out, "\n");
}

// An implied item is not printed, so the values that it inherits are printed as top-level defaults.
static void print_inherited(struct printer *printer, const struct field *array, const void *item)
{
    const struct shape *shape = array->shape;
    for (size_t i = 0; shape->is_implied && i < *field_count(array, item); i++) {
        const void *element = field_element(array, item, i);
        if (!shape->is_implied(element))
            continue;
        for (const struct field *field = shape->fields; field->name; field++)
            if (field->inherits && has_value(shape, field, element))
                print_line(printer, field, element);
        return;
    }
}

static void print_block(struct printer *printer, const struct shape *shape, const void *item)
{
    const struct field *last = NULL;
    for (const struct field *field = shape->fields; field->name; field++) {
        if (field->role != FIELD_DIRECTIVE || !has_value(shape, field, item) ||
            (field->shares_list && last && last->at == field->at))
            continue;
        last = field;
        if (!field->shape) {
            print_line(printer, field, item);
            continue;
        }
        for (size_t i = 0; i < *field_count(field, item); i++) {
            const void *element = field_element(field, item, i);
            print_item(printer, element_directive(field, element), element);
        }
    }
}

void print_directives(const struct shape *shape, const void *item, bool show_secrets,
                      struct text *out)
{
    struct printer printer = {.out = out, .show_secrets = show_secrets};
    for (const struct field *field = shape->fields; field->name; field++)
        if (field->shape)
            print_inherited(&printer, field, item);
    print_block(&printer, shape, item);
}

uint64_t item_hash(struct loader *loader, const struct shape *shape, const void *item)
{
    AUTO_TEXT struct text out = {0};
    struct printer printer = {.out = &out, .show_secrets = true, .skips_timings = true};
    print_item(&printer, &(struct field){.name = "", .shape = shape}, item);
    if (out.failed)
        loader_out_of_memory(loader);
    return hash_bytes(text_string(&out), out.length, 0);
}
