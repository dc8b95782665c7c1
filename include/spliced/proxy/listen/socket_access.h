// The mode, owner and group of a unix listener's file.
#pragma once

#include <sys/types.h>

#include "spliced/conf/conf.h"

struct socket_access {
    bool has_mode, has_owner, has_group; // whether the `bind` line sets them
    mode_t mode;
    uid_t owner; // the default, if none is given
    gid_t group; // likewise
};

// Looks up the owner and group, which may block. `user` is the conf's, or NULL.
int socket_access_resolve(struct socket_access *access, const struct bind_conf *bind,
                          const char *user, struct failure *failure);

// The mode to bind with, so that the file never allows more than the conf does.
static inline mode_t socket_access_first_mode(const struct socket_access *access)
{
    return access->has_mode ? 0 : 0777;
}

// For a socket that has just been bound, and does not listen yet.
int socket_access_set(const struct address *address, const struct socket_access *access,
                      struct failure *failure);

// For a live socket. Only what differs between the two confs is changed, so that a change made by
// hand outlasts a reload. The first function checks that the second would be allowed.
int socket_access_check_change(const struct address *address, ino_t inode,
                               const struct socket_access *from, const struct socket_access *to,
                               struct failure *failure);
int socket_access_change(const struct address *address, ino_t inode,
                         const struct socket_access *from, const struct socket_access *to,
                         struct failure *failure);
