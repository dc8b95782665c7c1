#include "spliced/base/account.h"

#include <errno.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

// A group's entry lists all of its members.
#define ENTRY_SIZE MIB
// The kernel's PROC_USER_INIT_INO.
#define INITIAL_USER_NAMESPACE 0xEFFFFFFDU

// The largest id means "no change" to chown.
static int parse_id(const char *text, uint32_t *id)
{
    unsigned long long number = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || number >= UINT32_MAX)
        return -ENOENT;
    *id = (uint32_t)number;
    return 0;
}

int account_find_user(const char *name, uid_t *user, gid_t *group)
{
    AUTO_FREE char *strings = malloc(ENTRY_SIZE);
    struct passwd entry;
    struct passwd *found = NULL;
    int error = strings ? getpwnam_r(name, &entry, strings, ENTRY_SIZE, &found) : ENOMEM;
    if (!found)
        return parse_id(name, user) == 0 ? 0 : -(error ? error : ENOENT);
    *user = found->pw_uid;
    if (group)
        *group = found->pw_gid;
    return 0;
}

int account_find_group(const char *name, gid_t *group)
{
    AUTO_FREE char *strings = malloc(ENTRY_SIZE);
    struct group entry;
    struct group *found = NULL;
    int error = strings ? getgrnam_r(name, &entry, strings, ENTRY_SIZE, &found) : ENOMEM;
    if (!found)
        return parse_id(name, group) == 0 ? 0 : -(error ? error : ENOENT);
    *group = found->gr_gid;
    return 0;
}

bool account_is_in_group(gid_t group)
{
    int count = getgroups(0, NULL);
    AUTO_FREE gid_t *groups = count > 0 ? calloc((size_t)count, sizeof(gid_t)) : NULL;
    count = groups ? getgroups(count, groups) : 0;
    for (int i = 0; i < count; i++)
        if (groups[i] == group)
            return true;
    return group == getegid();
}

bool account_has_capability(unsigned capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capget, &header, sets) == 0 &&
           (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

bool account_has_global_capability(unsigned capability)
{
    // A kernel without user namespaces lacks the file.
    struct stat status;
    return account_has_capability(capability) &&
           (stat("/proc/self/ns/user", &status) < 0 || status.st_ino == INITIAL_USER_NAMESPACE);
}
