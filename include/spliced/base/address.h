// Socket addresses, the forms in which people write them, and IP prefixes.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "spliced/base/basics.h"
#include "spliced/base/failure.h"
#include "spliced/base/ports.h"

// The protocol of a socket. The address alone does not tell it, since TCP and UDP share addresses.
enum transport {
    TRANSPORT_TCP,
    TRANSPORT_UNIX,
    TRANSPORT_UDP,
};

static inline const char *transport_word(enum transport transport)
{
    return transport == TRANSPORT_UDP ? "udp" : transport == TRANSPORT_UNIX ? "unix" : "tcp";
}

// Returns whether the word names a transport.
bool transport_parse(const char *word, enum transport *transport);

// The transport of a stream socket in this address family.
static inline enum transport stream_transport(int family)
{
    return family == AF_UNIX ? TRANSPORT_UNIX : TRANSPORT_TCP;
}

// What bind and connect take.
struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
    };
    socklen_t length;
};

// An IP and a port, small enough to keep for each connection. An IPv4 address is stored in its
// IPv4-mapped form, so a mapped IPv6 address counts as IPv4 everywhere. For a unix peer, only
// `family` is set.
struct endpoint {
    uint8_t ip[16];
    uint16_t port;
    uint8_t family;
};

// An IP prefix. `bits` counts from the start of the 128-bit form, so 10.0.0.0/8 has 104.
struct cidr {
    uint8_t ip[16];
    uint8_t bits;
};

enum address_kind {
    ADDRESS_IP,       // 1.2.3.4:80, [::1]:80
    ADDRESS_WILDCARD, // *:80, :80
    ADDRESS_NAME,     // name:80
    ADDRESS_UNIX,     // unix:PATH, unix:@abstract
    ADDRESS_SYSTEMD,  // systemd:NAME; only `bind` takes it
    ADDRESS_SERVICE,  // srv:NAME; only `server` and a TARGET take it
};

#define HOST_NAME_LONGEST 253

// An ADDR as it was written.
struct address_spec {
    enum address_kind kind;
    bool is_udp;        // udp:ADDR; only `bind` takes it
    uint16_t port;      // the first of a range; 0 with a shift
    uint16_t last_port; // 0 unless it is a range
    struct port_shift shift;
    struct address address;           // of ADDRESS_IP and ADDRESS_UNIX
    char host[HOST_NAME_LONGEST + 2]; // of the other kinds; a DNS name may end in a dot
};

static inline bool address_spec_needs_dns(const struct address_spec *spec)
{
    return spec->kind == ADDRESS_NAME || spec->kind == ADDRESS_SERVICE;
}

// Returned by value, so that `address_text(a).text` can be an argument of printf.
struct address_text {
    char text[HOST_NAME_LONGEST + 21];
};

// A relative unix path starts from `folder`, unless that is NULL. The failure's message never
// repeats `word`, which may be a secret.
int address_spec_parse(const char *word, const char *folder, struct address_spec *spec,
                       struct failure *failure);
// The same, but also takes `forms`: UDP_PREFIX, and those of ports.h.
#define UDP_PREFIX 4
int address_spec_parse_forms(const char *word, const char *folder, unsigned forms,
                             struct address_spec *spec, struct failure *failure);
int host_name_check(const char *host, struct failure *failure);
struct address_text address_spec_text(const struct address_spec *spec);

static inline uint16_t address_spec_last_port(const struct address_spec *spec)
{
    return spec->last_port ? spec->last_port : spec->port;
}

// The spec with one port in place of its range or shift.
struct address_spec address_spec_at(const struct address_spec *spec, uint16_t port);

// With a shift that is set, the text ends in that and not in the address's port.
struct address_text address_shifted_text(const struct address *address, struct port_shift shift);
struct address_text address_text(const struct address *address);
struct address address_wildcard(int family, uint16_t port);
uint16_t address_port(const struct address *address);
void address_set_port(struct address *address, uint16_t port);

// Whether a connection to `target` from this machine would arrive at a socket bound to `bound`.
bool address_reaches(const struct address *target, const struct address *bound);

// The same, for many calls in a row. The caller gets `interfaces` from getifaddrs once.
struct ifaddrs;
bool address_reaches_among(const struct address *target, const struct address *bound,
                           const struct ifaddrs *interfaces);

// Whether it is a loopback address or a unix socket.
bool address_is_local_only(const struct address *address);

// Whether both have the same family and port, and exactly one of them is the wildcard.
bool address_overlaps(const struct address *one, const struct address *other);

struct endpoint endpoint_of(const struct address *address);
struct address endpoint_address(const struct endpoint *endpoint);
struct address_text endpoint_text(const struct endpoint *endpoint);
struct address_text endpoint_ip_text(const struct endpoint *endpoint);
bool endpoint_is_wildcard(const struct endpoint *endpoint);

// Takes `IP/BITS` or a bare IP, and clears the host bits. Returns 0 or -EINVAL.
int cidr_parse(const char *word, struct cidr *cidr);
struct address_text cidr_text(const struct cidr *cidr);
int cidr_family(const struct cidr *cidr);
bool cidr_contains(const struct cidr *cidr, const struct endpoint *endpoint);
