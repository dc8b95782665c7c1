#include "spliced/base/ports.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "spliced/base/file.h"
#include "spliced/base/units.h"

// Returns 0 if the word is not a port.
static uint16_t port_of(const char *word)
{
    uint64_t port;
    return number_parse(word, UINT16_MAX, &port) < 0 ? 0 : (uint16_t)port;
}

static int parse_shift(const char *word, struct port_shift *shift, struct failure *failure)
{
    uint64_t by = 0;
    if (*word && (!strchr("+-", *word) || number_parse(word + 1, UINT16_MAX - 1, &by) < 0))
        return failure_set(failure, -EINVAL,
                           "write the dialled port as *, *+N or *-N, with N up to 65534");
    *shift = (struct port_shift){true, *word == '-' ? -(int)by : (int)by};
    return 0;
}

static int parse_range(const char *word, const char *dash, struct ports *ports,
                       struct failure *failure)
{
    char low[16] = {0};
    if ((size_t)(dash - word) < sizeof(low))
        memcpy(low, word, (size_t)(dash - word));
    ports->first = port_of(low);
    ports->last = port_of(dash + 1);
    if (!ports->first || !ports->last)
        return failure_set(failure, -EINVAL,
                           "a port range is LOW-HIGH, with two numbers from 1 to 65535");
    if (ports->first > ports->last)
        return failure_set(failure, -EINVAL,
                           "the port range is reversed: write the lower port first");
    return 0;
}

int ports_parse(const char *word, unsigned forms, struct ports *ports, struct failure *failure)
{
    *ports = (struct ports){0};
    if (word[0] == '*')
        return forms & PORTS_DIALLED
                   ? parse_shift(word + 1, &ports->shift, failure)
                   : failure_set(failure, -EINVAL, "only a server's port can be *");
    const char *dash = strchr(word, '-');
    if (dash && dash > word)
        return forms & PORTS_RANGE
                   ? parse_range(word, dash, ports, failure)
                   : failure_set(failure, -EINVAL, "only a bind takes a port range%s",
                                 forms & PORTS_DIALLED
                                     ? "; write HOST:* for the port that the client dialled"
                                     : "");
    ports->first = port_of(word);
    return ports->first
               ? 0
               : failure_set(failure, -EINVAL, "the port must be a number from 1 to 65535");
}

struct ports_text ports_text(struct ports ports)
{
    struct ports_text out = {"*"};
    if (ports.shift.by)
        snprintf(out.text, sizeof(out.text), "*%+d", ports.shift.by);
    else if (ports.last)
        snprintf(out.text, sizeof(out.text), "%u-%u", ports.first, ports.last);
    else if (!ports.shift.is_set)
        snprintf(out.text, sizeof(out.text), "%u", ports.first);
    return out;
}

struct port_range local_port_range(void)
{
    // The read fails when the process is out of descriptors.
    static _Atomic unsigned first = 32768, last = 60999;
    char text[32];
    if (file_read_start("/proc/sys/net/ipv4/ip_local_port_range", text, sizeof(text)) > 0) {
        char *rest;
        first = (unsigned)strtoul(text, &rest, 10);
        last = (unsigned)strtoul(rest, NULL, 10);
    }
    unsigned low = first;
    unsigned high = last;
    return (struct port_range){low, MAX(high, low) - low + 1};
}

int reserved_ports_read(struct reserved_ports *reserved)
{
    ssize_t length = file_read_start("/proc/sys/net/ipv4/ip_local_reserved_ports", reserved->list,
                                     sizeof(reserved->list));
    if (length <= 0) {
        reserved->list[0] = '\0';
        return length < 0 ? (int)length : -ENODATA;
    }
    return reserved->list[length - 1] == '\n' ? 0 : -EFBIG;
}

// The kernel joins neighbours, so one entry must cover all the ports.
bool reserved_ports_cover(const struct reserved_ports *reserved, unsigned first, unsigned last)
{
    char *end;
    for (const char *at = reserved->list; *at; at = end + (*end != '\0')) {
        unsigned long low = strtoul(at, &end, 10);
        unsigned long high = *end == '-' ? strtoul(end + 1, &end, 10) : low;
        if (low <= first && last <= high)
            return true;
    }
    return false;
}
