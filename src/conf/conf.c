// A load: read, parse, fill in defaults, check. Flags become conf text and go the same way.
#include "spliced/conf/conf.h"

#include <assert.h>
#include <string.h>
#include <sys/stat.h>

#include "conf/checks/checks.h"
#include "conf/syntax/parser.h"
#include "conf/syntax/printer.h"
#include "conf/syntax/spelling.h"
#include "spliced/conf/match/routing.h"

#define COMMAND_LINE "command line"

struct held_conf {
    struct conf conf;
    struct arena arena;
    _Atomic unsigned references;
};

static bool start(struct loader *loader, bool show_secrets, struct text *report)
{
    struct held_conf *held = calloc(1, sizeof(*held));
    if (!held) {
        text_add(report, "out of memory while reading the conf\n");
        return false;
    }
    held->references = 1;
    *loader =
        (struct loader){.conf = &held->conf, .kept = &held->arena, .show_secrets = show_secrets};
    return true;
}

static const struct conf *finish(struct loader *loader, struct source *source, bool is_open,
                                 struct text *report)
{
    static void (*const checks[])(struct loader *) = {check_names, check_addresses, check_shadows,
                                                      check_paths, check_kernel_relays};
    if (is_open) {
        parse_source(loader, source, &conf_shape, loader->conf);
        if (loader_runs(loader))
            item_complete(loader, "conf", &conf_shape, loader->conf);
        for (size_t i = 0; i < ARRAY_LENGTH(checks) && loader_runs(loader); i++)
            checks[i](loader);
    }
    source_close(source);
    if (loader_finish(loader, report)) {
        assert(is_open);
        return loader->conf;
    }
    conf_release(loader->conf);
    return NULL;
}

const struct conf *conf_load(const char *path, bool show_secrets, struct text *report)
{
    struct loader loader;
    struct source source = {0};
    if (!start(&loader, show_secrets, report))
        return NULL;
    return finish(&loader, &source, source_open_main(&loader, &source, path), report);
}

const struct conf *conf_parse(const char *path, const void *bytes, size_t length, bool show_secrets,
                              struct text *report)
{
    struct loader loader;
    struct source source = {0};
    if (!start(&loader, show_secrets, report))
        return NULL;
    return finish(&loader, &source, source_from_memory(&loader, &source, path, bytes, length),
                  report);
}

// Conf text in which each line remembers the flag that it came from.
struct script {
    struct loader *loader;
    struct text text;
    const char **flags;
    size_t count;
};

static void label_line(struct script *script, const char *flag)
{
    const char **slot =
        arena_append(&script->loader->scratch, &script->flags, &script->count, sizeof(*slot));
    if (slot)
        *slot = flag;
}

static void add_line(struct script *script, const char *flag, const char *start, const char *value)
{
    label_line(script, flag);
    text_add(&script->text, start);
    if (value)
        spell_word(&script->text, value);
    text_add(&script->text, "\n");
}

static void write_script(struct script *script, const struct conf_flags *flags)
{
    label_line(script, COMMAND_LINE);
    add_line(script, "--listen", "listen main { to main", NULL);
    for (size_t i = 0; i < flags->listen_count; i++)
        add_line(script, "--listen", "bind ", flags->listen[i]);
    if (flags->mirror && strcmp(flags->mirror, "-") == 0) {
        add_line(script, "--mirror", "mirror stdout", NULL);
    } else if (flags->mirror) {
        struct stat status;
        bool is_fifo = stat(flags->mirror, &status) == 0 && S_ISFIFO(status.st_mode);
        add_line(script, "--mirror", is_fifo ? "mirror pipe " : "mirror file ", flags->mirror);
    }
    add_line(script, "--to", "} upstream main {", NULL);
    for (size_t i = 0; i < flags->to_count; i++)
        add_line(script, "--to", "server ", flags->to[i]);
    add_line(script, "--to", "}", NULL);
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
    if (!start(&loader, false, report))
        return NULL;
    struct script script = {.loader = &loader};
    write_script(&script, flags);
    source.storage = script.text;
    loader.flag_of_line = script.flags;
    if (script.text.failed)
        loader_out_of_memory(&loader);
    bool is_open = loader_runs(&loader) && source_from_memory(&loader, &source, COMMAND_LINE,
                                                              script.text.data, script.text.length);
    return finish(&loader, &source, is_open, report);
}

void conf_print(const struct conf *conf, bool show_secrets, struct text *out)
{
    print_directives(&conf_shape, conf, show_secrets, out);
}

size_t listen_real_target_count(const struct listen_conf *listener)
{
    return TARGET_FALLBACK + 1 + listener->route_target_count;
}

const struct target_conf *listen_target(const struct listen_conf *listener, size_t index)
{
    size_t real = listen_real_target_count(listener);
    if (index >= real)
        return index - real < listener->mirror_count ? &listener->mirrors[index - real].target
                                                     : NULL;
    if (index == TARGET_TO)
        return &listener->to;
    if (index == TARGET_FALLBACK)
        return &listener->fallback;
    return &listener->route_targets[index - TARGET_FALLBACK - 1].target;
}

int conf_location_failure(struct conf_location location, int error, struct failure *failure)
{
    return failure_prefix(failure, error, "%s:%u:%u", location.file, location.line,
                          location.column);
}

const struct access_log_conf *conf_access_log(const struct conf *conf)
{
    bool is_on = conf->access_log_count && strcmp(conf->access_logs->target, "off") != 0;
    return is_on ? conf->access_logs : NULL;
}

const struct conf *conf_hold(const struct conf *conf)
{
    CONTAINER_OF(conf, struct held_conf, conf)->references++;
    return conf;
}

void conf_release(const struct conf *conf)
{
    if (!conf)
        return;
    struct held_conf *held = CONTAINER_OF(conf, struct held_conf, conf);
    if (--held->references > 0)
        return;
    for (size_t i = 0; i < conf->listener_count; i++)
        routing_free(conf->listeners[i].routing);
    arena_free(&held->arena);
    free(held);
}
