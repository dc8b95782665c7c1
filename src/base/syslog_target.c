#include "spliced/base/syslog_target.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>

#include "spliced/base/units.h"

#define SEVERITY_INFO 6
#define SEND_TIMEOUT_MICROSECONDS 100000

const char *const syslog_facility_words[] = {"daemon", "user",   "local0", "local1",
                                             "local2", "local3", "local4", "local5",
                                             "local6", "local7", NULL};
static const unsigned facility_codes[] = {3, 1, 16, 17, 18, 19, 20, 21, 22, 23};

int syslog_address_parse(const char *word, struct address *address, struct failure *failure)
{
    if (strcmp(word, "local") == 0)
        word = "unix:/dev/log";
    // An upgrade finds the target in the printed conf, where it must be one plain word.
    for (const char *at = word; *at; at++)
        if (!isalnum((uint8_t)*at) && !strchr("/._-+@:[]%=,", *at))
            return failure_set(failure, -EINVAL,
                               "a syslog target has only letters, digits and /._-+@:[]%%=,");
    char with_port[128];
    const char *colon = strrchr(word, ':');
    if (!colon || (word[0] == '[' && strchr(colon, ']'))) {
        snprintf(with_port, sizeof(with_port), "%s:514", word);
        word = with_port;
    }
    struct address_spec spec;
    bool is_unix = strncmp(word, "unix:/", strlen("unix:/")) == 0;
    int result = address_spec_parse(word, NULL, &spec, failure);
    if (result < 0 && is_unix)
        return result;
    if (result < 0 || (spec.kind != ADDRESS_IP && !is_unix))
        return failure_set(failure, -EINVAL,
                           "write syslog:local, syslog:unix:/PATH, or an IP address as in "
                           "syslog:127.0.0.1:514; host names are not looked up");
    *address = spec.address;
    return 0;
}

struct syslog_target syslog_target_of(const char *word, unsigned facility, const char *tag)
{
    struct syslog_target target = {.facility = facility, .tag = tag};
    struct failure failure;
    if (strncmp(word, SYSLOG_PREFIX, strlen(SYSLOG_PREFIX)) != 0 ||
        syslog_address_parse(word + strlen(SYSLOG_PREFIX), &target.address, &failure) < 0)
        return (struct syslog_target){0};
    return target;
}

// The socket is never connected, so each message finds a syslog daemon that has restarted.
int syslog_open(const struct syslog_target *target)
{
    AUTO_CLOSE int fd = socket(target->address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct timeval timeout = {.tv_usec = SEND_TIMEOUT_MICROSECONDS};
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0)
        return -errno;
    // An IPv6 socket needs the IPv4 option too, for mapped addresses. If either call fails, the
    // only harm is that some lost messages are not counted.
    int family = target->address.any.sa_family;
    if (family != AF_UNIX)
        setsockopt(fd, IPPROTO_IP, IP_RECVERR, &(int){1}, sizeof(int));
    if (family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_RECVERR, &(int){1}, sizeof(int));
    return take_fd(&fd);
}

// A local daemon adds the time and the host itself, and the journal cannot parse RFC 5424.
static int format_header(char *out, size_t size, const struct syslog_target *target,
                         unsigned severity)
{
    unsigned priority = facility_codes[target->facility] * 8 + severity;
    if (target->address.any.sa_family == AF_UNIX)
        return snprintf(out, size, "<%u>%s[%d]: ", priority, target->tag, getpid());
    char host[HOST_NAME_MAX + 1] = "";
    bool has_host = gethostname(host, sizeof(host) - 1) == 0 && host[0] && !strchr(host, ' ');
    return snprintf(out, size, "<%u>1 %s %s %s %d - - ", priority, time_text(clock_wall()).text,
                    has_host ? host : "-", target->tag, getpid());
}

int syslog_send(int fd, const struct syslog_target *target, const char *line, size_t length)
{
    bool has_severity = length >= 3 && line[0] == '<' && line[2] == '>';
    unsigned severity = has_severity ? (unsigned)(line[1] - '0') % 8 : SEVERITY_INFO;
    size_t skipped = has_severity ? 3 : 0;
    char header[256];
    struct iovec parts[] = {
        {header, (size_t)format_header(header, sizeof(header), target, severity)},
        {(char *)line + skipped, length - skipped},
    };
    struct address address = target->address;
    struct msghdr message = {.msg_name = &address.any,
                             .msg_namelen = address.length,
                             .msg_iov = parts,
                             .msg_iovlen = ARRAY_LENGTH(parts)};
    return sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

unsigned syslog_take_undelivered(int fd, const struct syslog_target *target)
{
    unsigned count = 0;
    while (target->address.any.sa_family != AF_UNIX &&
           recvmsg(fd, &(struct msghdr){0}, MSG_ERRQUEUE | MSG_DONTWAIT) >= 0)
        count++;
    return count;
}
