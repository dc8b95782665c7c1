#include "jail.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>

#include "fuzz.h"

// With 64-bit offsets, these are the names that the linker sees.
int __real_open64(const char *path, int flags, ...);
int __wrap_open64(const char *path, int flags, mode_t mode);
int __real_stat64(const char *path, struct stat *status);
int __wrap_stat64(const char *path, struct stat *status);
int __real_glob64(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *);
int __wrap_glob64(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *);
char *__real_getenv(const char *name);
const char *__wrap_getenv(const char *name);
int __wrap_getpwnam_r(const char *name, struct passwd *, char *, size_t, struct passwd **found);
int __real_source_read_named(const char *path, size_t max, struct text *contents);
int __wrap_source_read_named(const char *path, size_t max, struct text *contents);

static const struct {
    const char *path;
    mode_t mode;
    const char *contents;
} entries[] = {
    {"/etc", S_IFDIR | 0700, NULL},
    {"/etc/conf.d", S_IFDIR | 0700, NULL},
    {"/etc/conf.d/a.conf", 0600, "upstream a { server 192.0.2.1:80 }\n"},
    {"/etc/conf.d/b.conf", 0600, "listen b { bind 127.0.0.1:2; to file:/etc/page }\n"},
    {"/etc/servers", 0600, "server 192.0.2.2:80 weight=2\nserver db.example:80 backup\n"},
    {"/etc/cycle", 0600, "include cycle\n"},
    {"/etc/sni.map", 0600, "*.example.com 192.0.2.3:443\nwww.example.com file:page\n"},
    {"/etc/networks", 0600, "10.0.0.0/8\n2001:db8::/32 # a comment\n"},
    {"/etc/page", 0600, "a \"page\"\r\n"},
    {"/etc/empty", 0600, ""},
    {"/etc/fifo", S_IFIFO | 0600, NULL},
    {"/bin", S_IFDIR | 0700, NULL},
    {"/bin/probe", 0700, ""},
    {"/log", S_IFDIR | 0700, NULL},
};

static const char *const variables[][2] = {
    {"PATH", "/bin"}, {"PORT", "8080"}, {"EMPTY", ""}, {"ODD", "a b;{\"#\\${PORT}\n"}};

static bool is_jailed;

void jail_lock(bool is_locked)
{
    is_jailed = is_locked;
}

// The jail has no links, so only .. could lead out of it. Returns NULL and sets errno.
static const char *jailed_path(const char *path, char inside[PATH_MAX])
{
    if (!is_jailed)
        return path;
    errno = ENOENT;
    bool fits = snprintf(inside, PATH_MAX, "%s/%s", scratch_folder(), path) < PATH_MAX;
    return fits && !strstr(path, "..") ? inside : NULL;
}

int __wrap_open64(const char *path, int flags, mode_t mode)
{
    require(!is_jailed || (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) == O_RDONLY);
    char inside[PATH_MAX];
    path = jailed_path(path, inside);
    return path ? __real_open64(path, flags, mode) : -1;
}

int __wrap_stat64(const char *path, struct stat *status)
{
    char inside[PATH_MAX];
    path = jailed_path(path, inside);
    return path ? __real_stat64(path, status) : -1;
}

static void *open_folder(const char *path)
{
    char inside[PATH_MAX];
    path = jailed_path(path, inside);
    return path ? opendir(path) : NULL;
}

static struct dirent *read_folder(void *folder)
{
    return readdir(folder);
}

static void close_folder(void *folder)
{
    closedir(folder);
}

// A pattern can match .. in many ways, so this checks the paths that glob visits, not the pattern.
int __wrap_glob64(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
    found->gl_opendir = open_folder;
    found->gl_readdir = read_folder;
    found->gl_closedir = close_folder;
    found->gl_stat = found->gl_lstat = __wrap_stat64;
    return __real_glob64(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
}

const char *__wrap_getenv(const char *name)
{
    if (!is_jailed)
        return __real_getenv(name);
    for (size_t i = 0; i < ARRAY_LENGTH(variables); i++)
        if (strcmp(name, variables[i][0]) == 0)
            return variables[i][1];
    return NULL;
}

int __wrap_getpwnam_r(const char *name, struct passwd *entry, UNUSED char *strings,
                      UNUSED size_t size, struct passwd **found)
{
    *entry = (struct passwd){0};
    *found = strcmp(name, "proxy") == 0 ? entry : NULL;
    return 0;
}

// Only ${file:} can read the secrets, because an error message may quote an included file.
int __wrap_source_read_named(const char *path, size_t max, struct text *contents)
{
    if (strcmp(path, "/etc/secret") == 0)
        text_add(contents, JAIL_SECRET "\n");
    else if (strcmp(path, "/etc/secret-address") == 0)
        text_add(contents, JAIL_SECRET ".example:80\n");
    else
        return __real_source_read_named(path, max, contents);
    return 0;
}

void jail_build(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(entries); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s%s", scratch_folder(), entries[i].path);
        mode_t mode = entries[i].mode;
        require((S_ISDIR(mode) ? mkdir(path, mode & ACCESSPERMS) : mknod(path, mode, 0)) == 0);
        if (entries[i].contents) {
            AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
            require(dprintf(fd, "%s", entries[i].contents) >= 0);
        }
    }
}
