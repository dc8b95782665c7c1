// `--watch`: reloads when the conf file changes.
#pragma once

#include <ev.h>
#include <sys/types.h>
#include <time.h>

struct daemon;

// Tells whether a path still leads to the same file with the same contents.
struct file_version {
    dev_t device;
    ino_t inode; // 0 if there is no file
    off_t size;
    struct timespec changed_at;
};

struct conf_watch {
    struct daemon *daemon;
    ev_timer timer;
    struct file_version read, seen; // at the last reload, and at the last poll
};

struct file_version file_version(const char *path);

void conf_watch_start(struct conf_watch *watch, struct daemon *daemon);
