// A seccomp filter survives exec, so it also applies to check programs and to every later version
// that this process upgrades to. So it denies the calls that no proxy will ever need. It does not
// list the calls that this version uses.
#include "daemon/system/sandbox.h"

#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/prctl.h>

#include "spliced/base/log.h"

#ifndef __has_feature
#define __has_feature(feature) 0 // NOLINT(bugprone-reserved-identifier): gcc before 14 lacks it
#endif

// clang-format off

static const int denied_calls[] = {
    // Other processes. LeakSanitizer stops threads with ptrace, so its builds allow that.
#if !defined(__SANITIZE_ADDRESS__) && !__has_feature(address_sanitizer)
    SCMP_SYS(ptrace),
#endif
    SCMP_SYS(process_vm_readv), SCMP_SYS(process_vm_writev), SCMP_SYS(pidfd_getfd),
    // The kernel's code, and the machine.
    SCMP_SYS(init_module), SCMP_SYS(finit_module), SCMP_SYS(delete_module),
    SCMP_SYS(kexec_load), SCMP_SYS(kexec_file_load), SCMP_SYS(reboot),
    SCMP_SYS(swapon), SCMP_SYS(swapoff), SCMP_SYS(acct), SCMP_SYS(iopl), SCMP_SYS(ioperm),
    // Mounts, and ways round them.
    SCMP_SYS(mount), SCMP_SYS(umount), SCMP_SYS(umount2), SCMP_SYS(mount_setattr),
    SCMP_SYS(fsopen), SCMP_SYS(fspick), SCMP_SYS(fsconfig), SCMP_SYS(fsmount),
    SCMP_SYS(open_tree), SCMP_SYS(move_mount), SCMP_SYS(pivot_root), SCMP_SYS(chroot),
    SCMP_SYS(open_by_handle_at),
    // Namespaces. See also deny_new_namespaces.
    SCMP_SYS(unshare), SCMP_SYS(setns),
    // Keyrings.
    SCMP_SYS(add_key), SCMP_SYS(request_key), SCMP_SYS(keyctl),
    // Clocks.
    SCMP_SYS(settimeofday), SCMP_SYS(stime), SCMP_SYS(clock_settime), SCMP_SYS(clock_settime64),
    SCMP_SYS(adjtimex), SCMP_SYS(clock_adjtime), SCMP_SYS(clock_adjtime64),
    // Large parts of the kernel that need no privilege.
    SCMP_SYS(userfaultfd), SCMP_SYS(perf_event_open), SCMP_SYS(io_uring_setup),
};

// One kernel can run programs of every architecture in a row, and each has its own call numbers.
static const uint32_t architecture_families[][3] = {
    {SCMP_ARCH_X86_64, SCMP_ARCH_X86, SCMP_ARCH_X32},
    {SCMP_ARCH_AARCH64, SCMP_ARCH_ARM},
    {SCMP_ARCH_PPC64, SCMP_ARCH_PPC},
    {SCMP_ARCH_S390X, SCMP_ARCH_S390},
    {SCMP_ARCH_MIPSEL64, SCMP_ARCH_MIPSEL, SCMP_ARCH_MIPSEL64N32},
};

// clang-format on

// A program of an architecture that the filter does not know is killed at its first system call.
static int add_related_architectures(scmp_filter_ctx filter)
{
    uint32_t native = seccomp_arch_native();
    int result = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(architecture_families); i++) {
        const uint32_t *family = architecture_families[i];
        if (family[0] != native && family[1] != native && family[2] != native)
            continue;
        for (size_t j = 0; result == 0 && j < ARRAY_LENGTH(architecture_families[i]); j++)
            if (family[j] && family[j] != native)
                result = seccomp_arch_add(filter, family[j]);
    }
    return result;
}

static int deny_new_namespaces(scmp_filter_ctx filter)
{
    static const scmp_datum_t flags[] = {CLONE_NEWNS,   CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC,
                                         CLONE_NEWUSER, CLONE_NEWPID,    CLONE_NEWNET};
    uint32_t native = seccomp_arch_native();
    unsigned argument = native == SCMP_ARCH_S390X || native == SCMP_ARCH_S390 ? 1 : 0;
    // A filter cannot read clone3's flags. Only ENOSYS makes the C library fall back on clone.
    int result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(flags); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(clone), 1,
                                  SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, flags[i], flags[i]));
    return result;
}

static int add_rules(scmp_filter_ctx filter)
{
    int result = add_related_architectures(filter);
    for (size_t i = 0; result == 0 && i < ARRAY_LENGTH(denied_calls); i++)
        result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), denied_calls[i], 0);
    return result < 0 ? result : deny_new_namespaces(filter);
}

// Every refusal is -EPERM, because libseccomp 2.5 overwrites the kernel's errno. Setting the
// attributes fails where only prctl may load a filter. The filter works without them.
static int load(scmp_filter_ctx filter)
{
    // A library may have started a thread of its own.
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    // Before Linux 5.16, a filter would otherwise turn on costly mitigations of speculation.
    seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);
    return prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0 && seccomp_load(filter) == 0 ? 0
                                                                                        : -EPERM;
}

int sandbox_enter(const struct conf *conf, struct failure *failure)
{
    if (!conf->is_sandboxed)
        return 0;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    if (!filter)
        return failure_out_of_memory(failure);
    int result = add_rules(filter);
    if (result == 0 && load(filter) < 0)
        log_warn("running without a system call filter: this kernel or container refuses seccomp");
    seccomp_release(filter);
    if (result < 0)
        return failure_set(failure, result, "cannot build the sandbox's filter: %s",
                           error_text(result));
    return 0;
}
