#include "spliced/proxy/listen/socket_access.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/capability.h>
#include <string.h>

#include "spliced/base/account.h"
#include "spliced/base/file.h"
#include "spliced/base/socket.h"

#define PERMISSIONS 0777U
#define ADVICE "; start, or restart, as root"

struct attributes {
    mode_t mode;
    uid_t owner;
    gid_t group;
};

int socket_access_resolve(struct socket_access *access, const struct bind_conf *bind,
                          const char *user, struct failure *failure)
{
    *access = (struct socket_access){
        .has_mode = bind->has_mode,
        .has_owner = bind->owner != NULL,
        .has_group = bind->group != NULL,
        .mode = bind->mode,
        .owner = geteuid(),
        .group = getegid(),
    };
    // Ignore a failure: the change of user will fail too, with a better message. If spliced was
    // started with a group other than root's, keep it, since clients may rely on it.
    if (user)
        account_find_user(user, &access->owner, getegid() == 0 ? &access->group : NULL);
    struct address copy = bind->address.address;
    struct stat folder;
    if (stat(dirname(copy.local.sun_path), &folder) == 0 && (folder.st_mode & S_ISGID))
        access->group = folder.st_gid;

    int result = bind->owner ? account_find_user(bind->owner, &access->owner, NULL) : 0;
    if (result == 0 && bind->group)
        result = account_find_group(bind->group, &access->group);
    if (result < 0)
        return failure_set(failure, result, "cannot look up the owner or group of %s: %s",
                           address_text(&bind->address.address).text, error_text(result));
    return 0;
}

// Reads /proc, because umask(2) can only read the mask by setting it for all threads.
static mode_t default_mode(void)
{
    static const char key[] = "\nUmask:";
    char status[256];
    file_read_start("/proc/self/status", status, sizeof(status));
    const char *line = strstr(status, key);
    return PERMISSIONS & ~(line ? (mode_t)strtoul(line + strlen(key), NULL, 8) : 0077U);
}

static struct attributes attributes_of(const struct stat *status)
{
    return (struct attributes){status->st_mode & PERMISSIONS, status->st_uid, status->st_gid};
}

// The mode is narrowed first, so that a new group never gets the old rights. The owner comes last,
// since that change may remove our right to make the others. Links are not followed, because the
// folder may belong to a less privileged user.
static int apply(const char *path, struct attributes now, struct attributes wanted)
{
    mode_t narrow = now.mode & wanted.mode;
    if ((narrow != now.mode && fchmodat(AT_FDCWD, path, narrow, AT_SYMLINK_NOFOLLOW) < 0) ||
        (wanted.group != now.group && lchown(path, (uid_t)-1, wanted.group) < 0) ||
        (wanted.mode != narrow && fchmodat(AT_FDCWD, path, wanted.mode, AT_SYMLINK_NOFOLLOW) < 0) ||
        (wanted.owner != now.owner && lchown(path, wanted.owner, (gid_t)-1) < 0))
        return -errno;
    return 0;
}

// Whether the ids exist in this user namespace. Tries them on a throwaway socket.
static bool are_mapped(uid_t owner, gid_t group)
{
    AUTO_CLOSE int fd = socket_open(AF_UNIX);
    return fd < 0 || fchown(fd, owner, group) == 0 || errno != EINVAL;
}

// Returns why the kernel would refuse the change, or NULL.
static const char *find_obstacle(struct attributes now, struct attributes wanted)
{
    bool is_ours = now.owner == geteuid();
    bool may_chown = account_has_capability(CAP_CHOWN);
    if (may_chown && !are_mapped(wanted.owner == now.owner ? (uid_t)-1 : wanted.owner,
                                 wanted.group == now.group ? (gid_t)-1 : wanted.group))
        return "that user or group does not exist in this user namespace";
    if (wanted.owner != now.owner && !may_chown)
        return "only root can change a file's owner" ADVICE;
    if (!is_ours && ((wanted.group != now.group && !may_chown) ||
                     (wanted.mode != now.mode && !account_has_capability(CAP_FOWNER))))
        return "the file belongs to another user" ADVICE;
    if (wanted.group != now.group && !may_chown && !account_is_in_group(wanted.group))
        return "the user that spliced runs as is not in that group" ADVICE;
    return NULL;
}

static int explain(const struct address *address, int error, const char *obstacle,
                   struct failure *failure)
{
    return failure_set(failure, error, "cannot set the mode, owner or group of %s: %s",
                       address_text(address).text, obstacle ? obstacle : error_text(error));
}

int socket_access_set(const struct address *address, const struct socket_access *access,
                      struct failure *failure)
{
    struct stat status;
    if (lstat(address->local.sun_path, &status) < 0)
        return explain(address, -errno, NULL, failure);
    struct attributes now = attributes_of(&status);
    // Fail only if the `bind` line asked for something. The defaults are best effort.
    bool may_chown = account_has_capability(CAP_CHOWN);
    struct attributes wanted = {
        .mode = access->has_mode ? access->mode : now.mode,
        .owner = access->has_owner || may_chown ? access->owner : now.owner,
        .group = access->has_group || may_chown ? access->group : now.group,
    };
    int result = apply(address->local.sun_path, now, wanted);
    if (result == 0 || !(access->has_mode || access->has_owner || access->has_group))
        return 0;
    return explain(address, result, find_obstacle(now, wanted), failure);
}

static bool differs(bool had, unsigned before, bool has, unsigned after)
{
    return had != has || (has && before != after);
}

// Returns 1 if there is something to do, 0 if not, or a negative errno.
static int work_out_change(const struct address *address, ino_t inode,
                           const struct socket_access *from, const struct socket_access *to,
                           struct attributes *now, struct attributes *wanted,
                           struct failure *failure)
{
    bool sets_mode = differs(from->has_mode, from->mode, to->has_mode, to->mode);
    bool sets_owner = differs(from->has_owner, from->owner, to->has_owner, to->owner);
    bool sets_group = differs(from->has_group, from->group, to->has_group, to->group);
    if (!sets_mode && !sets_owner && !sets_group)
        return 0;
    struct stat status;
    if (lstat(address->local.sun_path, &status) < 0)
        return explain(address, -errno, NULL, failure);
    if (!S_ISSOCK(status.st_mode) || status.st_ino != inode)
        return explain(address, -ESTALE, "another file has taken its place" ADVICE, failure);
    *now = *wanted = attributes_of(&status);
    if (sets_mode)
        wanted->mode = to->has_mode ? to->mode : default_mode();
    if (sets_owner)
        wanted->owner = to->owner;
    if (sets_group)
        wanted->group = to->group;
    const char *obstacle = find_obstacle(*now, *wanted);
    return obstacle ? explain(address, -EPERM, obstacle, failure) : 1;
}

int socket_access_check_change(const struct address *address, ino_t inode,
                               const struct socket_access *from, const struct socket_access *to,
                               struct failure *failure)
{
    struct attributes now, wanted;
    int result = work_out_change(address, inode, from, to, &now, &wanted, failure);
    return MIN(result, 0);
}

int socket_access_change(const struct address *address, ino_t inode,
                         const struct socket_access *from, const struct socket_access *to,
                         struct failure *failure)
{
    struct attributes now = {0};
    struct attributes wanted = {0};
    int result = work_out_change(address, inode, from, to, &now, &wanted, failure);
    if (result <= 0)
        return result;
    result = apply(address->local.sun_path, now, wanted);
    return result < 0 ? explain(address, result, NULL, failure) : 0;
}
