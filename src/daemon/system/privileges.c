#include "daemon/system/privileges.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <sys/capability.h>
#include <sys/prctl.h>

#include "spliced/base/file.h"

void privileges_chown_file(const char *user, const char *path)
{
    const struct passwd *entry = user && geteuid() == 0 ? getpwnam(user) : NULL;
    if (entry && lchown(path, entry->pw_uid, entry->pw_gid) < 0)
        log_warn("cannot give %s to %s: %s", path, user, error_text(errno));
}

// A conf with one low port is likely to gain another in a reload.
static bool binds_low_port(const struct plan *plan)
{
    uint64_t first_open = file_read_number("/proc/sys/net/ipv4/ip_unprivileged_port_start", 1024);
    for (size_t i = 0; i < plan->bindings.count; i++) {
        const struct binding *binding = &plan->bindings.items[i];
        uint16_t port = address_port(&binding->address);
        if (!binding->inherited && port != 0 && port < first_open)
            return true;
    }
    return false;
}

static bool is_needed(const struct plan *plan, cap_value_t capability)
{
    for (size_t i = 0; capability == CAP_NET_RAW && i < plan->conf->upstream_count; i++)
        if (upstream_is_transparent(&plan->conf->upstreams[i]))
            return true;
    return capability == CAP_NET_BIND_SERVICE && binds_low_port(plan);
}

static int keep_needed_capabilities(const struct plan *plan)
{
    cap_t held = cap_get_proc();
    cap_t kept = cap_init();
    int result = held && kept ? 0 : -ENOMEM;
    for (cap_value_t capability = 0; result == 0 && capability < cap_max_bits(); capability++) {
        cap_flag_value_t is_held = CAP_CLEAR;
        cap_get_flag(held, capability, CAP_PERMITTED, &is_held);
        if (is_held == CAP_SET && is_needed(plan, capability)) {
            cap_set_flag(kept, CAP_PERMITTED, 1, &capability, CAP_SET);
            cap_set_flag(kept, CAP_EFFECTIVE, 1, &capability, CAP_SET);
        }
    }
    if (result == 0 && cap_set_proc(kept) < 0)
        result = -errno;
    cap_free(held);
    cap_free(kept);
    return result;
}

static int become_user(const struct plan *plan, const struct passwd *user)
{
    // Dropping from the bounding set fails without CAP_SETPCAP. That is harmless, because the
    // sandbox's no_new_privs has the same effect. With the sandbox off, the bounding set stays
    // whole. Otherwise sudo in a check would become a root without capabilities.
    for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
        if (plan->conf->is_sandboxed && !is_needed(plan, capability))
            cap_drop_bound(capability);
    uid_t uid = user->pw_uid;
    gid_t gid = user->pw_gid;
    if (geteuid() != uid &&
        (initgroups(user->pw_name, gid) < 0 || setresgid(gid, gid, gid) < 0 ||
         prctl(PR_SET_KEEPCAPS, 1L, 0L, 0L, 0L) < 0 || setresuid(uid, uid, uid) < 0))
        return -errno;
    prctl(PR_SET_KEEPCAPS, 0L, 0L, 0L, 0L);
    return keep_needed_capabilities(plan);
}

// The kernel lets two sockets overlap only if one user owns both, and a reload that moves a port
// between an address and the wildcard needs that.
static void chown_socket(int fd, const struct passwd *user)
{
    if (fchown(fd, user->pw_uid, user->pw_gid) < 0)
        log_debug("cannot give a listening socket to %s: %s", user->pw_name, error_text(errno));
}

static void chown_http_sockets(const struct request_sockets *sockets, const char *name,
                               const struct passwd *user)
{
    for (size_t i = 0; i < sockets->count; i++) {
        struct request_socket_view socket = request_socket_view(sockets->items[i]);
        chown_socket(socket.fd, user);
        // Keep the file's group, because a scraper may get its access through the group.
        if (socket.file_inode && lchown(socket.address.local.sun_path, user->pw_uid, (gid_t)-1) < 0)
            log_warn("cannot give %s to %s: %s", socket.address.local.sun_path, name,
                     error_text(errno));
    }
}

void privileges_chown_sockets(const struct plan *plan, const struct request_sockets *metrics,
                              const struct request_sockets *page)
{
    const char *name = plan->conf->user;
    const struct passwd *user = name && geteuid() == 0 ? getpwnam(name) : NULL;
    if (!user)
        return;
    list_for_each (const struct listen_socket, listen_socket, &plan->proxy->listen_sockets.entries,
                   entry.node)
        for (unsigned i = 0; i < listen_socket->socket_count; i++)
            chown_socket(listen_socket_fd(listen_socket, i), user);
    chown_http_sockets(metrics, name, user);
    chown_http_sockets(page, name, user);
}

int privileges_drop(const struct plan *plan, struct failure *failure)
{
    const char *name = plan->conf->user;
    if (!name)
        return 0;
    const struct passwd *user = getpwnam(name);
    if (!user)
        return failure_set(failure, -ENOENT, "there is no user named %s", name);
    int result = become_user(plan, user);
    if (result < 0)
        return failure_set(failure, result, "cannot become the user %s: %s%s", name,
                           error_text(result),
                           result == -EPERM ? "; start as root or as that user" : "");
    if (access(plan->conf->location.file, R_OK) < 0)
        log_warn("%s cannot read %s, so a reload will fail", name, plan->conf->location.file);
    return 0;
}

int privileges_keep_on_exec(const struct conf *conf, bool keeps)
{
    // Without `user`, the new program gets its capabilities in the same way as the first one did.
    if (!conf->user)
        return 0;
    cap_t held = cap_get_proc();
    if (!held)
        return -errno;
    int result = 0;
    cap_clear_flag(held, CAP_INHERITABLE);
    if (!keeps)
        cap_set_proc(held);
    for (cap_value_t capability = 0; keeps && result == 0 && capability < cap_max_bits();
         capability++) {
        cap_flag_value_t is_held = CAP_CLEAR;
        cap_get_flag(held, capability, CAP_PERMITTED, &is_held);
        if (is_held == CAP_SET &&
            (cap_set_flag(held, CAP_INHERITABLE, 1, &capability, CAP_SET) < 0 ||
             cap_set_proc(held) < 0 || cap_set_ambient(capability, CAP_SET) < 0))
            result = -errno;
    }
    cap_free(held);
    return result;
}
