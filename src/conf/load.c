// Loads a conf. The steps are:
//
// 1. syntax/source.c reads a file, and syntax/lexer.c splits it into statements and words.
// 2. syntax/parser.c looks each statement up in the tables of directives/, and stores its values in
// the structs of conf.h. syntax/table.h explains the tables.
// 3. item_complete fills in defaults and runs each directive's `finish` function. For a listener,
// that also builds the lookup tables of match/.
// 4. checks/ finds the mistakes that involve several directives.
//
// An error does not end the load, so one run reports every mistake. Everything that the conf points
// to is in one arena, which is freed with the last reference. Command-line flags are turned into
// conf text, and then take the same steps.
#include "spliced/conf/conf.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "conf/checks/checks.h"
#include "conf/match/routing_table.h"
#include "conf/syntax/parser.h"
#include "conf/syntax/printer.h"
#include "conf/syntax/spelling.h"

#define COMMAND_LINE "command line"

struct counted_conf {
    struct conf conf;
    struct arena arena;
    _Atomic unsigned references;
};

static int start(struct loader *loader, bool show_secrets, struct text *report)
{
    struct counted_conf *counted = calloc(1, sizeof(*counted));
    if (!counted) {
        text_add(report, "out of memory while reading the conf\n");
        return -ENOMEM;
    }
    counted->references = 1;
    *loader = (struct loader){
        .conf = &counted->conf, .kept = &counted->arena, .show_secrets = show_secrets};
    return 0;
}

static const struct conf *finish(struct loader *loader, struct source *source, int open_result,
                                 struct text *report)
{
    static void (*const checks[])(struct loader *) = {
        check_names,    check_addresses, check_ports, check_transports,   check_passthrough,
        check_starttls, check_shadows,   check_paths, check_kernel_relays};
    if (open_result == 0) {
        parse_source(loader, source, &conf_shape, loader->conf);
        if (loader_is_running(loader))
            item_complete(loader, "conf", &conf_shape, loader->conf);
        for (size_t i = 0; i < ARRAY_LENGTH(checks) && loader_is_running(loader); i++)
            checks[i](loader);
    }
    source_close(source);
    if (loader_finish(loader, report) == 0) {
        assert(open_result == 0);
        return loader->conf;
    }
    conf_release(loader->conf);
    return NULL;
}

const struct conf *conf_load(const char *path, bool show_secrets, struct text *report)
{
    struct loader loader;
    struct source source = {0};
    if (start(&loader, show_secrets, report) < 0)
        return NULL;
    return finish(&loader, &source, source_open_main(&loader, &source, path), report);
}

const struct conf *conf_parse(const char *path, const void *bytes, size_t length, bool show_secrets,
                              struct text *report)
{
    struct loader loader;
    struct source source = {0};
    if (start(&loader, show_secrets, report) < 0)
        return NULL;
    return finish(&loader, &source, source_from_memory(&loader, &source, path, bytes, length),
                  report);
}

// Conf text made from flags. `flags` has the flag behind each line, for error messages.
struct generated {
    struct loader *loader;
    struct text text;
    const char **flags;
    size_t count;
};

static void label_line(struct generated *generated, const char *flag)
{
    const char **slot = arena_append(&generated->loader->scratch, &generated->flags,
                                     &generated->count, sizeof(*slot));
    if (slot)
        *slot = flag;
}

static void add_line(struct generated *generated, const char *flag, const char *start,
                     const char *value)
{
    label_line(generated, flag);
    text_add(&generated->text, start);
    if (value)
        spell_word(&generated->text, value);
    text_add(&generated->text, "\n");
}

// A socket's path may contain commas, so a unix address takes the rest of the list.
static void add_servers(struct generated *generated, const char *list)
{
    const char *comma;
    while (strncmp(list, "unix:", strlen("unix:")) != 0 && (comma = strchr(list, ','))) {
        AUTO_TEXT struct text address = {0};
        text_printf(&address, "%.*s", (int)(comma - list), list);
        if (address.failed)
            loader_out_of_memory(generated->loader);
        add_line(generated, "--to", "server ", text_string(&address));
        list = comma + 1;
    }
    add_line(generated, "--to", "server ", list);
}

static void generate_conf(struct generated *generated, const struct conf_flags *flags)
{
    label_line(generated, COMMAND_LINE);
    add_line(generated, "--listen", "listen main { to main", NULL);
    for (size_t i = 0; i < flags->listen_count; i++)
        add_line(generated, "--listen", "bind ", flags->listen[i]);
    if (flags->mirror && strcmp(flags->mirror, "-") == 0) {
        add_line(generated, "--mirror", "mirror stdout", NULL);
    } else if (flags->mirror) {
        struct stat status;
        bool is_fifo = stat(flags->mirror, &status) == 0 && S_ISFIFO(status.st_mode);
        add_line(generated, "--mirror", is_fifo ? "mirror pipe " : "mirror file ", flags->mirror);
    }
    add_line(generated, "--to", "} upstream main {", NULL);
    for (size_t i = 0; i < flags->to_count; i++)
        add_servers(generated, flags->to[i]);
    add_line(generated, "--to", "}", NULL);
    if (flags->metrics)
        add_line(generated, "--metrics", "metrics ", flags->metrics);
}

const struct conf *conf_from_flags(const struct conf_flags *flags, struct text *report)
{
    if (flags->listen_count == 0 || flags->to_count == 0) {
        text_printf(report, "%s is missing: give both --listen ADDR and --to ADDR\n",
                    flags->listen_count ? "--to" : "--listen");
        return NULL;
    }
    struct loader loader;
    struct source source = {0};
    if (start(&loader, false, report) < 0)
        return NULL;
    struct generated generated = {.loader = &loader};
    generate_conf(&generated, flags);
    source.storage = generated.text;
    loader.flag_of_line = generated.flags;
    if (generated.text.failed)
        loader_out_of_memory(&loader);
    int result = loader_is_running(&loader)
                     ? source_from_memory(&loader, &source, COMMAND_LINE, generated.text.data,
                                          generated.text.length)
                     : -ENOMEM;
    return finish(&loader, &source, result, report);
}

void conf_print(const struct conf *conf, bool show_secrets, struct text *out)
{
    print_directives(&conf_shape, conf, show_secrets, out);
}

const struct conf *conf_hold(const struct conf *conf)
{
    CONTAINER_OF(conf, struct counted_conf, conf)->references++;
    return conf;
}

void conf_release(const struct conf *conf)
{
    if (!conf)
        return;
    struct counted_conf *counted = CONTAINER_OF(conf, struct counted_conf, conf);
    if (--counted->references > 0)
        return;
    for (size_t i = 0; i < conf->listener_count; i++)
        routing_free(conf->listeners[i].routing);
    arena_free(&counted->arena);
    free(counted);
}
