#include "conf/checks/checks.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "spliced/base/stream.h"

// Checks a file that the daemon will write, named by the field `name` of `item`. Returns a key that
// identifies the file however its folder is spelled, or NULL after an error. Sets `mode` to the
// file's mode, or to 0 if the file does not exist.
static const char *check_output(struct loader *loader, const void *item, const char *name,
                                const char *path, mode_t *mode)
{
    const char *folder = path_folder(&loader->scratch, path);
    if (!folder)
        return NULL;
    struct stat status;
    *mode = stat(path, &status) == 0 ? status.st_mode : 0;
    int error = stat(folder, &status) == 0 ? 0 : errno;
    const char *problem = NULL;
    if (S_ISDIR(*mode))
        problem = "it is a folder; name a file in it";
    else if (error == ENOENT)
        problem = "its folder does not exist; create it first";
    else if (error ? error != EACCES : !S_ISDIR(status.st_mode))
        problem = error_text(error ? error : ENOTDIR);
    if (problem) {
        loader_error(loader, item_given(item, name)->location, "cannot write %s: %s",
                     item_quote(loader, item, name, path).text, problem);
        return NULL;
    }
    if (error) {
        // Only a warning, since the user who checks a conf may have fewer rights than the daemon.
        loader_warn(loader, item_given(item, name)->location, "cannot check %s: %s",
                    item_quote(loader, item, name, path).text, error_text(error));
        return path;
    }
    return arena_printf(&loader->scratch, "%ju:%ju%s", (uintmax_t)status.st_dev,
                        (uintmax_t)status.st_ino, strrchr(path, '/'));
}

static const char *sink_difference(const struct sink_conf *a, const struct sink_conf *b)
{
    if (a->kind != b->kind)
        return "kind";
    if (a->format != b->format)
        return "format";
    if (a->buffer != b->buffer)
        return "buffer";
    if (a->max_size != b->max_size)
        return "max-size";
    return a->keep != b->keep ? "keep" : NULL;
}

static const char *sink_key(struct loader *loader, const struct mirror_conf *mirror)
{
    const struct sink_conf *sink = &mirror->sink;
    if (sink->kind == MIRROR_STDOUT)
        return sink->path;
    if (!item_has(mirror, "kind") || !item_has(mirror, "path"))
        return NULL;
    mode_t mode;
    const char *key = check_output(loader, mirror, "path", sink->path, &mode);
    // A stream such as /dev/stdout may be of any file type. It is also a different file during `-t`
    // than in the daemon.
    if (!key || stream_number(sink->path) >= 0)
        return key;
    const char *problem = NULL;
    if (strcmp(strrchr(sink->path, '/'), "/-") == 0)
        problem = "would be a file named -; for standard output write \"mirror stdout\"";
    else if (sink->kind == MIRROR_PIPE && mode && !S_ISFIFO(mode))
        problem = "is not a FIFO; remove it, or write \"mirror file\"";
    else if (sink->kind == MIRROR_FILE && S_ISFIFO(mode))
        problem = "is a FIFO; write \"mirror pipe\"";
    if (problem)
        loader_error(loader, item_given(mirror, "path")->location, "%s %s",
                     item_quote(loader, mirror, "path", sink->path).text, problem);
    return problem ? NULL : key;
}

static void check_mirror(struct loader *loader, struct map *sinks, struct mirror_conf *mirror)
{
    const char *key = sink_key(loader, mirror);
    if (!key || !item_is_valid(mirror))
        return;
    const struct mirror_conf *first = map_get(sinks, key);
    if (!first) {
        loader_map_put(loader, sinks, key, mirror);
        return;
    }
    const char *difference = sink_difference(&first->sink, &mirror->sink);
    if (difference)
        loader_error(loader, mirror->location,
                     "this mirror shares %s with the one at %s, but their %s differs; make them "
                     "agree, or use two paths",
                     item_quote(loader, mirror, "path", mirror->sink.path).text,
                     loader_location(loader, first->location).text, difference);
    // Sinks are found by path, so one file must have one spelling.
    mirror->sink.path = first->sink.path;
}

static void check_one_recent(struct loader *loader, const struct listen_conf *listener)
{
    const struct mirror_conf *first = NULL;
    for (size_t i = 0; i < listener->mirror_count; i++) {
        const struct mirror_conf *mirror = &listener->mirrors[i];
        if (mirror->sink.kind == MIRROR_RECENT && first)
            loader_error(loader, mirror->location,
                         "a listener can have one \"mirror recent\", and this one has it at %s",
                         loader_location(loader, first->location).text);
        else if (mirror->sink.kind == MIRROR_RECENT)
            first = mirror;
    }
}

static void check_file_targets(struct loader *loader, const struct listen_conf *listener)
{
    for (size_t at = 0; at < listen_real_target_count(listener); at++) {
        const struct target_conf *target = listen_target(listener, at);
        struct stat status;
        int error = target->file && stat(target->file, &status) < 0 ? errno : 0;
        if (!target->file || error == EACCES || (error == 0 && S_ISREG(status.st_mode)))
            continue;
        const struct conf_given *written = target_given(listener, at);
        loader_error(loader, written->location, "cannot send %s: %s",
                     loader_quote(loader, target->file, written->secret).text,
                     error ? error_text(error) : "it is not a regular file");
    }
}

// Checks the pid file, control socket or access log. `path` may also be "off" or "stdout".
static void check_own_file(struct loader *loader, const struct map *sinks, const void *item,
                           const char *name, const char *path, const char *what)
{
    mode_t mode;
    const char *key = strcmp(path, "stdout") == 0 ? "-" : NULL;
    if (path[0] == '/')
        key = check_output(loader, item, name, path, &mode);
    const struct mirror_conf *mirror = key ? map_get(sinks, key) : NULL;
    if (mirror)
        loader_error(loader, item_given(item, name)->location,
                     "the %s would overwrite the capture of the mirror at %s", what,
                     loader_location(loader, mirror->location).text);
}

void check_paths(struct loader *loader)
{
    const struct conf *conf = loader->conf;
    struct map sinks = {0};
    for (size_t i = 0; i < conf->listener_count; i++) {
        check_file_targets(loader, &conf->listeners[i]);
        check_one_recent(loader, &conf->listeners[i]);
    }
    for (size_t i = 0; i < conf->listener_count; i++)
        for (size_t j = 0; j < conf->listeners[i].mirror_count; j++)
            check_mirror(loader, &sinks, &conf->listeners[i].mirrors[j]);

    if (item_has(conf, "pid-file"))
        check_own_file(loader, &sinks, conf, "pid-file", conf->pid_file, "pid-file");
    if (item_has(conf, "control"))
        check_own_file(loader, &sinks, conf, "control", conf->control, "control socket");
    if (conf->access_log_count && item_has(conf->access_logs, "target"))
        check_own_file(loader, &sinks, conf->access_logs, "target", conf->access_logs->target,
                       "access log");
    map_free(&sinks);
}
