#include "spliced/wire/exposition.h"

#include <inttypes.h>
#include <string.h>

void expose_family(struct exposition *exposition, const char *name, const char *type,
                   const char *help)
{
    exposition->family = name;
    text_printf(exposition->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void add_label_value(struct text *out, const char *value)
{
    // The format allows only UTF-8, but a path can contain any bytes.
    AUTO_TEXT struct text escaped = {0};
    if (!text_is_printable(value)) {
        text_add_escaped(&escaped, value, strlen(value));
        value = text_string(&escaped);
    }
    for (;;) {
        size_t plain = strcspn(value, "\\\"");
        text_add_bytes(out, value, plain);
        if (!value[plain])
            return;
        text_printf(out, "\\%c", value[plain]);
        value += plain + 1;
    }
}

void expose_sample(struct exposition *exposition, const char *suffix, const char *const *labels,
                   const char *format, ...)
{
    struct text *out = exposition->out;
    text_add(out, exposition->family);
    text_add(out, suffix);
    for (const char *const *label = labels; label && *label; label += 2) {
        text_add(out, label == labels ? "{" : ",");
        text_add(out, label[0]);
        text_add(out, "=\"");
        add_label_value(out, label[1]);
        text_add(out, "\"");
    }
    text_add(out, labels ? "} " : " ");
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(out, format, arguments);
    va_end(arguments);
    text_add(out, "\n");
}

void expose_count(struct exposition *exposition, const char *const *labels, uint64_t count)
{
    expose_sample(exposition, "", labels, "%" PRIu64, count);
}

void expose_one(struct exposition *exposition, const char *name, const char *type, const char *help,
                uint64_t count)
{
    expose_family(exposition, name, type, help);
    expose_count(exposition, NULL, count);
}
