#include "conf/loader.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "conf/syntax/spelling.h"

#define MAX_QUOTE_LENGTH 240

struct loader_message {
    unsigned sequence;
    size_t index; // breaks ties, since qsort need not be stable
    const char *line;
};

struct hidden_location {
    unsigned sequence;
    struct unquoted_secret *secret;
};

unsigned loader_next_sequence(struct loader *loader, struct unquoted_secret *secret)
{
    unsigned sequence = ++loader->last_sequence;
    if (!secret || loader->show_secrets)
        return sequence;
    struct hidden_location *hidden =
        arena_append(&loader->scratch, &loader->hidden, &loader->hidden_count, sizeof(*hidden));
    if (hidden)
        *hidden = (struct hidden_location){sequence, secret};
    return sequence;
}

static int compare_hidden(const void *left, const void *right)
{
    const struct hidden_location *a = left;
    const struct hidden_location *b = right;
    return (a->sequence > b->sequence) - (a->sequence < b->sequence);
}

static struct hidden_location *find_hidden(struct loader *loader, struct conf_location location)
{
    struct hidden_location key = {.sequence = location.sequence};
    if (loader->hidden_count == 0)
        return NULL;
    return bsearch(&key, loader->hidden, loader->hidden_count, sizeof(key), compare_hidden);
}

void loader_unhide(struct loader *loader, struct conf_location location)
{
    struct hidden_location *hidden = find_hidden(loader, location);
    if (hidden)
        hidden->secret = NULL;
}

__attribute__((format(printf, 4, 0))) static void add_message(struct loader *loader,
                                                              struct conf_location location,
                                                              const char *prefix,
                                                              const char *format, va_list arguments)
{
    if (!loader_is_running(loader))
        return;
    if (loader->message_count == CONF_MAX_MESSAGES) {
        loader->has_dropped_messages = true;
        loader->has_stopped = loader->error_count > 0;
        return;
    }
    AUTO_TEXT struct text text = {0};
    text_printf(&text, "%s: %s", loader_location(loader, location).text, prefix);
    text_vprintf(&text, format, arguments);
    loader->scratch.failed |= text.failed;
    const char *line = arena_string(&loader->scratch, text_string(&text));
    if (!loader_is_running(loader))
        return;
    struct loader_message *message =
        arena_append(&loader->scratch, &loader->messages, &loader->message_count, sizeof(*message));
    if (message)
        *message = (struct loader_message){location.sequence, loader->message_count, line};
}

PRINTF_LIKE(3)
static void add_error(struct loader *loader, struct conf_location location, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_message(loader, location, "", format, arguments);
    va_end(arguments);
}

static void report_unquoted(struct loader *loader, struct unquoted_secret *secret)
{
    if (!secret->is_reported)
        add_error(loader, secret->location,
                  "the rest of this line has an error, which is hidden because it may show a part "
                  "of the %s; put the %s in double quotes, or write ${file:PATH}",
                  secret->noun, secret->noun);
    secret->is_reported = true;
}

void loader_error(struct loader *loader, struct conf_location location, const char *format, ...)
{
    loader->error_count++;
    const struct hidden_location *hidden = find_hidden(loader, location);
    if (hidden && hidden->secret) {
        report_unquoted(loader, hidden->secret);
        return;
    }
    va_list arguments;
    va_start(arguments, format);
    add_message(loader, location, "", format, arguments);
    va_end(arguments);
}

void loader_warn(struct loader *loader, struct conf_location location, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add_message(loader, location, "warning: ", format, arguments);
    va_end(arguments);
}

void loader_out_of_memory(struct loader *loader)
{
    loader->scratch.failed = true;
}

static bool is_out_of_memory(const struct loader *loader)
{
    return loader->kept->failed || loader->scratch.failed || loader->statement.failed;
}

bool loader_is_running(const struct loader *loader)
{
    return !loader->has_stopped && !is_out_of_memory(loader);
}

int loader_count_bytes(struct loader *loader, struct conf_location location, size_t bytes)
{
    if (bytes <= CONF_MAX_BYTES - loader->bytes_read) {
        loader->bytes_read += bytes;
        return 0;
    }
    loader_error(loader, location,
                 "the conf is larger than %zu MiB, counting included files and ${...} values",
                 CONF_MAX_BYTES / MIB);
    loader->has_stopped = true;
    return -EFBIG;
}

void loader_map_put(struct loader *loader, struct map *map, const char *key, const void *value)
{
    if (!key || map_put(map, key, (void *)value) < 0)
        loader_out_of_memory(loader);
}

struct phrase loader_location(const struct loader *loader, struct conf_location location)
{
    struct phrase out;
    if (loader->flag_of_line)
        snprintf(out.text, sizeof(out.text), "%s", loader->flag_of_line[location.line]);
    else if (location.line == 0)
        snprintf(out.text, sizeof(out.text), "%.1000s", location.file);
    else
        snprintf(out.text, sizeof(out.text), "%.1000s:%u:%u", location.file, location.line,
                 location.column);
    return out;
}

struct phrase loader_quote(const struct loader *loader, const char *value, const char *secret)
{
    AUTO_TEXT struct text text = {0};
    bool is_hidden = secret && !loader->show_secrets;
    const char *shown = is_hidden ? secret : value;
    size_t length = strnlen(shown, MAX_QUOTE_LENGTH);
    if (is_hidden)
        text_add_bytes(&text, shown, length);
    else
        spell_escaped(&text, shown, length, "\\\"");
    struct phrase out;
    snprintf(out.text, sizeof(out.text), "\"%s%s\"", text_string(&text),
             shown[length] ? "..." : "");
    return out;
}

void loader_keep_secret(struct loader *loader, const char *bytes, size_t length)
{
    struct conf *conf = loader->conf;
    if (loader->show_secrets || length == 0)
        return;
    const char **secret = (const char **)arena_append(loader->kept, (void *)&conf->secrets,
                                                      &conf->secret_count, sizeof(*secret));
    if (secret)
        *secret = arena_copy(loader->kept, bytes, length);
}

static int compare_messages(const void *left, const void *right)
{
    const struct loader_message *a = left;
    const struct loader_message *b = right;
    if (a->sequence != b->sequence)
        return a->sequence < b->sequence ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

int loader_finish(struct loader *loader, struct text *report)
{
    if (loader->message_count)
        qsort(loader->messages, loader->message_count, sizeof(struct loader_message),
              compare_messages);
    for (size_t i = 0; i < loader->message_count; i++)
        text_printf(report, "%s\n", loader->messages[i].line);
    if (loader->has_dropped_messages)
        text_printf(report,
                    "%s: there is more to report, but only the first %d messages are shown\n",
                    loader->conf->location.file, CONF_MAX_MESSAGES);
    int result = loader->has_stopped || loader->error_count ? -EINVAL : 0;
    if (is_out_of_memory(loader)) {
        text_add(report, "out of memory while reading the conf\n");
        result = -ENOMEM;
    }
    map_free(&loader->network_lists);
    map_free(&loader->sni_maps);
    arena_free(&loader->scratch);
    arena_free(&loader->statement);
    return result;
}
