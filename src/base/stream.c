#include "spliced/base/stream.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "spliced/base/text.h"
#include "spliced/base/units.h"

#define VARIABLE "SPLICED_STREAMS"
#define MAX_LINKS 8

// The format is ",3:INODE,7:INODE,". The inode tells the stream from a client's socket that has
// reused its number.
static char recorded[KIB];
static bool is_recorded; // false after an upgrade from a program that kept no list

static int number_in_name(const char *path)
{
    static const char *const standard[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
    for (size_t fd = 0; fd < ARRAY_LENGTH(standard); fd++)
        if (strcmp(path, standard[fd]) == 0)
            return (int)fd;
    uint64_t fd;
    for (size_t i = 0; i < ARRAY_LENGTH(folders); i++)
        if (strncmp(path, folders[i], strlen(folders[i])) == 0 &&
            number_parse(path + strlen(folders[i]), INT_MAX, &fd) == 0)
            return (int)fd;
    return -1;
}

// Container images link their log files to /dev/stdout.
int stream_number(const char *path)
{
    char name[2 * PATH_MAX];
    snprintf(name, PATH_MAX, "%s", path);
    for (int links = 0; links < MAX_LINKS && number_in_name(name) < 0; links++) {
        char target[PATH_MAX] = "";
        ssize_t length = readlink(name, target, sizeof(target) - 1);
        if (length <= 0)
            break;
        char *slash = target[0] == '/' ? NULL : strrchr(name, '/');
        memcpy(slash ? slash + 1 : name, target, (size_t)length + 1);
    }
    return number_in_name(name);
}

struct entry {
    char text[40];
};

// Empty unless the descriptor is open for writing.
static struct entry entry_of(int fd)
{
    struct entry entry = {""};
    struct stat status;
    if (fstat(fd, &status) == 0 && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
        snprintf(entry.text, sizeof(entry.text), ",%d:%ju,", fd, (uintmax_t)status.st_ino);
    return entry;
}

static bool is_inherited(int fd)
{
    struct entry entry = entry_of(fd);
    return entry.text[0] && (fd <= STDERR_FILENO || strstr(recorded, entry.text));
}

int stream_for_writing(const char *path)
{
    int fd = stream_number(path);
    if (fd >= 0 && is_inherited(fd))
        return fd;
    return fd >= 0 && is_recorded ? -EBADF : -ENOENT;
}

void streams_record(void)
{
    unsetenv(VARIABLE);
    DIR *folder = opendir("/proc/self/fd");
    if (!folder)
        return;
    // The sockets of socket activation come first.
    uint64_t first = STDERR_FILENO + 1 + environment_number("LISTEN_FDS");
    AUTO_TEXT struct text list = {0};
    uint64_t fd;
    for (const struct dirent *file; (file = readdir(folder));)
        if (number_parse(file->d_name, INT_MAX, &fd) == 0 && fd >= first)
            text_add(&list, entry_of((int)fd).text);
    closedir(folder);
    setenv(VARIABLE, text_string(&list), 1);
}

void streams_load(void)
{
    const char *list = getenv(VARIABLE);
    is_recorded = list != NULL;
    snprintf(recorded, sizeof(recorded), "%s", list ? list : "");
}

void streams_keep_on_exec(void)
{
    for (const char *at = recorded; (at = strchr(at, ',')); at++) {
        int fd = (int)strtol(at + 1, NULL, 10);
        if (fd > STDERR_FILENO && is_inherited(fd))
            fcntl(fd, F_SETFD, 0);
    }
}
