#include "conf/syntax/source.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

#include "conf/syntax/spelling.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

char *path_absolute(struct arena *arena, const char *folder, const char *path)
{
    char *joined = arena_printf(arena, "%s/%s", path[0] == '/' ? "" : folder, path);
    if (!joined)
        return NULL;
    char *out = joined;
    for (const char *at = joined; *at; at++) {
        if (strncmp(at, "/./", 3) == 0)
            at++;
        else if (strncmp(at, "//", 2) != 0)
            *out++ = *at;
    }
    *out = '\0';
    return joined;
}

char *path_folder(struct arena *arena, const char *absolute_path)
{
    size_t length = (size_t)(strrchr(absolute_path, '/') - absolute_path);
    return arena_copy(arena, absolute_path, MAX(length, 1));
}

static int read_file(const char *path, int flags, size_t max, struct stat *status,
                     struct text *contents)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | flags);
    // Standard input cannot be opened by name if it is a socket, or belongs to another user.
    if (fd < 0 && !(flags & O_NONBLOCK) && strcmp(path, "/dev/stdin") == 0) {
        lseek(STDIN_FILENO, 0, SEEK_SET);
        fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    }
    if (fd < 0 || fstat(fd, status) < 0)
        return -errno;
    if (S_ISFIFO(status->st_mode) && (flags & O_NONBLOCK))
        return -ESPIPE;
    while (contents->length <= max && !contents->failed) {
        char piece[16 * KIB];
        ssize_t got = read(fd, piece, sizeof(piece));
        if (got == 0)
            break;
        if (got > 0)
            text_add_bytes(contents, piece, (size_t)got);
        else if (errno != EINTR)
            return -errno;
    }
    return contents->failed ? -ENOMEM : 0;
}

int source_read_named(const char *path, size_t max, struct text *contents)
{
    struct stat status;
    return read_file(path, O_NONBLOCK, max, &status, contents);
}

// Without a byte order mark, UTF-16 is recognized by the zero byte in each ASCII character.
static const char *wide_encoding(const char *bytes, size_t length)
{
    if (length >= 4 &&
        (memcmp(bytes, "\xff\xfe\0\0", 4) == 0 || memcmp(bytes, "\0\0\xfe\xff", 4) == 0))
        return "UTF-32";
    if (length >= 2 && (memcmp(bytes, "\xff\xfe", 2) == 0 || memcmp(bytes, "\xfe\xff", 2) == 0))
        return "UTF-16";
    size_t pairs = MIN(length, 256) / 2;
    size_t zeros[2] = {0};
    for (size_t i = 0; i < pairs * 2; i++)
        zeros[i % 2] += bytes[i] == '\0';
    size_t many = MAX(zeros[0], zeros[1]);
    return many > pairs / 2 && MIN(zeros[0], zeros[1]) <= many / 8 ? "UTF-16" : NULL;
}

static int set_contents(struct loader *loader, struct source *source, struct conf_location named_at,
                        const char *bytes, size_t length)
{
    if (loader_count_bytes(loader, named_at, length) < 0)
        return -EFBIG;
    struct conf_location location = {source->name, 1, 1, ++loader->last_sequence};
    const char *encoding = wide_encoding(bytes, length);
    if (encoding) {
        loader_error(loader, location, "this file is %s; save it as UTF-8", encoding);
        return -EINVAL;
    }
    const char *zero = memchr(bytes, '\0', length);
    if (zero) {
        for (const char *at = bytes; at < zero; at++) {
            location.line += *at == '\n';
            location.column = *at == '\n' ? 1 : location.column + 1;
        }
        loader_error(loader, location, "this file is not text: it contains a NUL byte");
        return -EINVAL;
    }
    size_t skipped = length >= 3 && memcmp(bytes, BYTE_ORDER_MARK, 3) == 0 ? 3 : 0;
    source->bytes = bytes + skipped;
    source->length = length - skipped;
    return 0;
}

static int set_name(struct loader *loader, struct source *source, const char *name)
{
    AUTO_TEXT struct text escaped = {0};
    spell_escaped(&escaped, name, strlen(name), "");
    if (escaped.failed)
        loader_out_of_memory(loader);
    source->name = arena_string(loader->kept, text_string(&escaped));
    return loader_is_running(loader) ? 0 : -ENOMEM;
}

static int set_main_name(struct loader *loader, struct source *source, const char *path)
{
    if (set_name(loader, source, path) < 0)
        return -ENOMEM;
    loader->conf->location = (struct conf_location){.file = source->name};
    return 0;
}

static int find_main_folder(struct loader *loader, struct source *source, const char *path)
{
    AUTO_FREE char *current = path[0] == '/' ? NULL : getcwd(NULL, 0);
    if (!current && path[0] != '/') {
        int error = -errno;
        loader_error(loader, loader->conf->location, "cannot find the current folder: %s",
                     error_text(error));
        return error;
    }
    const char *absolute = path_absolute(&loader->scratch, current ? current : "", path);
    source->folder = absolute ? path_folder(&loader->scratch, absolute) : NULL;
    return source->folder ? 0 : -ENOMEM;
}

int source_from_memory(struct loader *loader, struct source *source, const char *path,
                       const void *bytes, size_t length)
{
    if (set_main_name(loader, source, path) < 0)
        return -ENOMEM;
    int result = find_main_folder(loader, source, path);
    return result < 0 ? result
                      : set_contents(loader, source, loader->conf->location, bytes, length);
}

static int read_source(struct loader *loader, struct source *source, const char *path, int flags,
                       bool *is_regular)
{
    struct stat status = {0};
    int result =
        read_file(path, flags, CONF_MAX_BYTES - loader->bytes_read, &status, &source->storage);
    source->device = status.st_dev;
    source->inode = status.st_ino;
    *is_regular = S_ISREG(status.st_mode);
    return result;
}

int source_open_main(struct loader *loader, struct source *source, const char *path)
{
    if (set_main_name(loader, source, path) < 0)
        return -ENOMEM;
    bool is_regular;
    int result = read_source(loader, source, path, 0, &is_regular);
    if (result < 0) {
        loader_error(loader, loader->conf->location, "cannot read the conf: %s",
                     error_text(result));
        return result;
    }
    // A conf that is piped in has no folder of its own.
    bool has_folder = is_regular && strcmp(path, "/dev/stdin") != 0;
    result = find_main_folder(loader, source, has_folder ? path : "-");
    return result < 0 ? result
                      : set_contents(loader, source, loader->conf->location,
                                     text_string(&source->storage), source->storage.length);
}

int source_open_include(struct loader *loader, struct source *source, const struct source *includer,
                        struct conf_location location, const char *path, const char *secret)
{
    if (++loader->files_read > CONF_MAX_FILES) {
        loader_error(loader, location, "the conf includes more than %d files", CONF_MAX_FILES);
        loader->has_stopped = true;
        return -EINVAL;
    }
    source->includer = includer;
    source->depth = includer ? includer->depth + 1 : 0;
    bool is_regular;
    int result = read_source(loader, source, path, O_NONBLOCK, &is_regular);
    const char *problem = NULL;
    if (result == -EISDIR)
        problem =
            includer ? "it is a folder; name its files, as in conf.d/*.conf" : "it is a folder";
    else if (result < 0)
        problem = result == -ESPIPE ? "it is a FIFO, not a file" : error_text(result);
    for (const struct source *at = includer; at && !problem; at = at->includer)
        if (at->device == source->device && at->inode == source->inode)
            problem = "it would include itself, in a cycle";
    if (problem) {
        loader_error(loader, location, "cannot %s %s: %s", includer ? "include" : "read",
                     loader_quote(loader, path, secret).text, problem);
        return -EINVAL;
    }
    if (source->depth > CONF_MAX_INCLUDE_DEPTH) {
        loader_error(loader, location, "includes are nested more than %d deep",
                     CONF_MAX_INCLUDE_DEPTH);
        return -EINVAL;
    }
    source->folder = path_folder(&loader->scratch, path);
    result = set_name(loader, source, secret && !loader->show_secrets ? secret : path);
    return result < 0 ? result
                      : set_contents(loader, source, location, text_string(&source->storage),
                                     source->storage.length);
}

void source_close(struct source *source)
{
    text_free(&source->storage);
}

// A missing folder just matches nothing. An unreadable folder is an error, since it may hide files.
static int is_glob_error(const char *path UNUSED, int error)
{
    return error != ENOENT && error != ENOTDIR;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static int add_match(struct arena *arena, const char *folder, const char *path, const char ***paths,
                     size_t *count)
{
    const char *absolute = path_absolute(arena, folder, path);
    const char **slot = absolute ? arena_append(arena, paths, count, sizeof(*slot)) : NULL;
    if (!slot)
        return -ENOMEM;
    *slot = absolute;
    return 0;
}

int source_match(struct loader *loader, const char *folder, const char *pattern,
                 const char ***paths, size_t *count)
{
    *paths = NULL;
    *count = 0;
    if (!strpbrk(pattern, "*?["))
        return add_match(&loader->scratch, folder, pattern, paths, count);

    AUTO_TEXT struct text whole = {0};
    if (pattern[0] != '/') {
        for (const char *at = folder; *at; at++)
            text_printf(&whole, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
        text_add(&whole, "/");
    }
    text_add(&whole, pattern);
    if (whole.failed)
        return -ENOMEM;
    glob_t found = {0};
    int outcome = glob(whole.data, GLOB_NOSORT | GLOB_MARK, is_glob_error, &found);
    int result = outcome == GLOB_NOSPACE ? -ENOMEM : 0;
    if (outcome == GLOB_ABORTED)
        result = errno ? -errno : -EIO;
    for (size_t i = 0; result == 0 && i < found.gl_pathc; i++)
        if (strrchr(found.gl_pathv[i], '/')[1]) // GLOB_MARK ends a folder with a slash
            result = add_match(&loader->scratch, folder, found.gl_pathv[i], paths, count);
    globfree(&found);
    if (*count)
        qsort(*paths, *count, sizeof(**paths), compare_paths);
    return result;
}
