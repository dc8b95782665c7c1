#include "spliced/base/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "spliced/base/units.h"

#define UNIX_PATH_AT offsetof(struct sockaddr_un, sun_path)
#define V4_AT 12 // where an IPv4 address sits in its mapped form

static const uint8_t v4_mapped_prefix[V4_AT] = {[10] = 0xff, [11] = 0xff};

static int parse_unix(const char *path, const char *folder, struct address *address,
                      struct failure *failure)
{
    bool is_abstract = path[0] == '@';
    if (!path[is_abstract])
        return failure_set(failure, -EINVAL, "a path or @name must follow unix:");
    bool is_relative = folder && !is_abstract && path[0] != '/';
    char *out = address->local.sun_path;
    size_t room = sizeof(address->local.sun_path);
    size_t length = (size_t)snprintf(out, room, "%s%s%s", is_relative ? folder : "",
                                     is_relative && strcmp(folder, "/") != 0 ? "/" : "", path);
    if (length >= room)
        return failure_set(failure, -ENAMETOOLONG,
                           "a unix socket's full path may have %zu bytes, and this has %zu",
                           room - 1, length);
    if (is_abstract)
        out[0] = '\0';
    address->any.sa_family = AF_UNIX;
    address->length = (socklen_t)(UNIX_PATH_AT + length + !is_abstract);
    return 0;
}

static int parse_v6(char *host, struct address *address, struct failure *failure)
{
    *address = address_wildcard(AF_INET6, 0);
    char *zone = strchr(host, '%');
    if (zone) {
        *zone++ = '\0';
        uint64_t index;
        if (number_parse(zone, UINT32_MAX, &index) < 0)
            index = if_nametoindex(zone);
        if (index == 0)
            return failure_set(failure, -EINVAL, "no network interface has the name after %%");
        address->v6.sin6_scope_id = (uint32_t)index;
    }
    if (inet_pton(AF_INET6, host, &address->v6.sin6_addr) != 1)
        return failure_set(failure, -EINVAL, "what stands in the brackets is not an IPv6 address");
    if (IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr)) {
        struct endpoint endpoint = endpoint_of(address);
        *address = endpoint_address(&endpoint);
    }
    return 0;
}

int host_name_check(const char *host, struct failure *failure)
{
    if (strlen(host) > HOST_NAME_LONGEST + 1)
        return failure_set(failure, -EINVAL, "a host name has at most %d bytes", HOST_NAME_LONGEST);
    if (host[strspn(host, "0123456789.")] == '\0')
        return failure_set(failure, -EINVAL,
                           "an IPv4 address is four numbers from 0 to 255, with no leading zeros");
    size_t label = 0;
    for (const char *at = host; *at; at++) {
        if (!isalnum((unsigned char)*at) && !strchr("-_.", *at))
            return failure_set(failure, -EINVAL,
                               "a host name has only letters, digits, '-', '_' and '.'");
        if (*at == '.' ? label == 0 : label == 63)
            return failure_set(failure, -EINVAL, "each part of a host name has 1 to 63 letters");
        label = *at == '.' ? 0 : label + 1;
    }
    return 0;
}

static int parse_host(char *host, struct address_spec *spec, struct failure *failure)
{
    size_t length = strlen(host);
    if (length == 0 || strcmp(host, "*") == 0) {
        spec->kind = ADDRESS_WILDCARD;
        return 0;
    }
    if (host[0] == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        return parse_v6(host + 1, &spec->address, failure);
    }
    if (strpbrk(host, ":[]"))
        return failure_set(failure, -EINVAL, "write IPv6 in brackets, as in [::1]:80");
    struct address v4 = address_wildcard(AF_INET, 0);
    if (inet_pton(AF_INET, host, &v4.v4.sin_addr) == 1) {
        spec->address = v4;
        return 0;
    }
    spec->kind = ADDRESS_NAME;
    memcpy(spec->host, host, length + 1);
    return host_name_check(host, failure);
}

int address_spec_parse(const char *word, const char *folder, struct address_spec *spec,
                       struct failure *failure)
{
    return address_spec_parse_forms(word, folder, 0, spec, failure);
}

// In `udp:53`, `udp:5000-5010` and `udp:*`, udp is a host's name.
static bool has_prefix(const char *word, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncasecmp(word, prefix, length) == 0 &&
           word[length + strspn(word + length, "0123456789*+-")];
}

// `rest` follows the prefix.
static int check_udp_prefix(const char *rest, unsigned forms, struct failure *failure)
{
    if (!(forms & UDP_PREFIX))
        return failure_set(
            failure, -EINVAL, "only a bind takes udp:, so leave it out%s",
            forms & PORTS_DIALLED ? "; a client of a udp: bind reaches its server over UDP" : "");
    if (strncmp(rest, "//", 2) == 0)
        return failure_set(failure, -EINVAL, "write udp:HOST:PORT, not a URL");
    if (strncasecmp(rest, "unix:", 5) == 0 || rest[0] == '/')
        return failure_set(failure, -EINVAL,
                           "a unix socket carries only streams; write udp:HOST:PORT or unix:PATH");
    if (strncasecmp(rest, "systemd:", 8) == 0)
        return failure_set(failure, -EINVAL,
                           "a socket from systemd keeps its own type, so leave out udp: and write "
                           "ListenDatagram= in the socket unit");
    return 0;
}

int address_spec_parse_forms(const char *word, const char *folder, unsigned forms,
                             struct address_spec *spec, struct failure *failure)
{
    memset(spec, 0, sizeof(*spec));
    if (has_prefix(word, "udp:")) {
        word += strlen("udp:");
        spec->is_udp = true;
        if (check_udp_prefix(word, forms, failure) < 0)
            return -EINVAL;
    } else if (has_prefix(word, "tcp:") && !strstr(word, "://")) {
        return failure_set(failure, -EINVAL, "TCP needs no prefix, so leave out tcp:");
    }
    if (strncasecmp(word, "unix:", 5) == 0) {
        spec->kind = ADDRESS_UNIX;
        return parse_unix(word + 5, folder, &spec->address, failure);
    }
    if (strstr(word, "://"))
        return failure_set(failure, -EINVAL, "write HOST:PORT, not a URL");
    if (word[0] == '/' || strncmp(word, "./", 2) == 0)
        return failure_set(failure, -EINVAL, "write a unix socket as unix:PATH");
    uint64_t port;
    if (number_parse(word, UINT16_MAX, &port) == 0)
        return failure_set(failure, -EINVAL,
                           "a port needs a host: 127.0.0.1:PORT, or *:PORT to bind every address");
    const char *colon = strrchr(word, ':');
    if (!colon || strchr(colon, ']') || !colon[1])
        return failure_set(failure, -EINVAL, "the port is missing: write HOST:PORT");

    char host[sizeof(spec->host)] = {0};
    if ((size_t)(colon - word) >= sizeof(host))
        return failure_set(failure, -EINVAL, "a host name has at most %d bytes", HOST_NAME_LONGEST);
    memcpy(host, word, (size_t)(colon - word));
    int result = parse_host(host, spec, failure);
    if (result < 0)
        return result;
    struct ports ports;
    result = ports_parse(colon + 1, forms, &ports, failure);
    if (result < 0)
        return result;
    spec->port = ports.first;
    spec->last_port = ports.last;
    spec->shift = ports.shift;
    address_set_port(&spec->address, spec->port);
    return 0;
}

struct address_spec address_spec_at(const struct address_spec *spec, uint16_t port)
{
    struct address_spec one = *spec;
    one.port = port;
    one.last_port = 0;
    one.shift = (struct port_shift){0};
    address_set_port(&one.address, port);
    return one;
}

static struct address_text text_with_ports(const struct address *address, struct ports ports)
{
    struct address_text out = address_text(address);
    char *colon = strrchr(out.text, ':');
    if (colon && (ports.last || ports.shift.is_set))
        snprintf(colon, sizeof(out.text) - (size_t)(colon - out.text), ":%s",
                 ports_text(ports).text);
    return out;
}

struct address_text address_shifted_text(const struct address *address, struct port_shift shift)
{
    return text_with_ports(address, (struct ports){.shift = shift});
}

struct address_text address_spec_text(const struct address_spec *spec)
{
    struct ports ports = {spec->port, spec->last_port, spec->shift};
    const char *prefix = spec->is_udp ? "udp:" : "";
    struct address_text out;
    if (spec->kind == ADDRESS_IP || spec->kind == ADDRESS_UNIX)
        snprintf(out.text, sizeof(out.text), "%s%.*s", prefix, HOST_NAME_LONGEST,
                 text_with_ports(&spec->address, ports).text);
    else if (spec->kind == ADDRESS_SYSTEMD)
        snprintf(out.text, sizeof(out.text), "systemd:%s", spec->host);
    else if (spec->kind == ADDRESS_SERVICE)
        snprintf(out.text, sizeof(out.text), "srv:%s", spec->host);
    else
        snprintf(out.text, sizeof(out.text), "%s%s:%s", prefix,
                 spec->kind == ADDRESS_NAME ? spec->host : "*", ports_text(ports).text);
    return out;
}

bool transport_parse(const char *word, enum transport *transport)
{
    for (enum transport each = TRANSPORT_TCP; each <= TRANSPORT_UDP; each++) {
        if (strcmp(word, transport_word(each)) == 0) {
            *transport = each;
            return true;
        }
    }
    return false;
}

struct address_text address_text(const struct address *address)
{
    struct address_text out;
    char ip[INET6_ADDRSTRLEN];
    if (address->any.sa_family == AF_INET) {
        inet_ntop(AF_INET, &address->v4.sin_addr, ip, sizeof(ip));
        snprintf(out.text, sizeof(out.text), "%s:%u", ip, address_port(address));
    } else if (address->any.sa_family == AF_INET6) {
        char zone[16] = "";
        if (address->v6.sin6_scope_id)
            snprintf(zone, sizeof(zone), "%%%u", address->v6.sin6_scope_id);
        inet_ntop(AF_INET6, &address->v6.sin6_addr, ip, sizeof(ip));
        snprintf(out.text, sizeof(out.text), "[%s%s]:%u", ip, zone, address_port(address));
    } else if (address->length <= UNIX_PATH_AT) {
        return (struct address_text){"unix"};
    } else {
        const char *path = address->local.sun_path;
        int is_abstract = path[0] == '\0';
        snprintf(out.text, sizeof(out.text), "unix:%s%.*s", is_abstract ? "@" : "",
                 (int)(address->length - UNIX_PATH_AT) - is_abstract, path + is_abstract);
    }
    return out;
}

struct address address_wildcard(int family, uint16_t port)
{
    struct address address;
    memset(&address, 0, sizeof(address));
    address.any.sa_family = (sa_family_t)family;
    address.length = family == AF_INET ? sizeof(address.v4) : sizeof(address.v6);
    address_set_port(&address, port);
    return address;
}

uint16_t address_port(const struct address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohs(address->v4.sin_port);
    return address->any.sa_family == AF_INET6 ? ntohs(address->v6.sin6_port) : 0;
}

void address_set_port(struct address *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else if (address->any.sa_family == AF_INET6)
        address->v6.sin6_port = htons(port);
}

static bool is_this_machine(const struct endpoint *endpoint, const struct ifaddrs *interfaces)
{
    if (endpoint->family == AF_INET ? endpoint->ip[V4_AT] == IN_LOOPBACKNET
                                    : memcmp(endpoint->ip, &in6addr_loopback, 16) == 0)
        return true;
    bool found = false;
    for (const struct ifaddrs *at = interfaces; at && !found; at = at->ifa_next) {
        if (!at->ifa_addr || at->ifa_addr->sa_family != endpoint->family)
            continue;
        struct address own = address_wildcard(endpoint->family, 0);
        memcpy(&own, at->ifa_addr, own.length);
        found = memcmp(endpoint_of(&own).ip, endpoint->ip, 16) == 0;
    }
    return found;
}

bool address_reaches(const struct address *target, const struct address *bound)
{
    if (address_reaches_among(target, bound, NULL))
        return true;
    struct ifaddrs *interfaces;
    if (address_port(target) != address_port(bound) || getifaddrs(&interfaces) < 0)
        return false;
    bool reaches = address_reaches_among(target, bound, interfaces);
    freeifaddrs(interfaces);
    return reaches;
}

bool address_reaches_among(const struct address *target, const struct address *bound,
                           const struct ifaddrs *interfaces)
{
    if (target->any.sa_family != bound->any.sa_family ||
        address_port(target) != address_port(bound))
        return false;
    if (target->any.sa_family == AF_UNIX)
        return target->length == bound->length && memcmp(target, bound, target->length) == 0;
    struct endpoint to = endpoint_of(target);
    struct endpoint at = endpoint_of(bound);
    if (endpoint_is_wildcard(&to)) {
        // Linux treats a connection to the wildcard address as one to loopback.
        to.ip[15] = 1;
        if (to.family == AF_INET)
            to.ip[V4_AT] = IN_LOOPBACKNET;
    }
    return endpoint_is_wildcard(&at) ? is_this_machine(&to, interfaces)
                                     : memcmp(to.ip, at.ip, 16) == 0;
}

bool address_is_local_only(const struct address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return address->any.sa_family == AF_UNIX || IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool address_overlaps(const struct address *one, const struct address *other)
{
    struct endpoint first = endpoint_of(one);
    struct endpoint second = endpoint_of(other);
    return first.family == second.family && first.port == second.port &&
           endpoint_is_wildcard(&first) != endpoint_is_wildcard(&second);
}

struct endpoint endpoint_of(const struct address *address)
{
    struct endpoint endpoint = {.family = AF_UNIX, .port = address_port(address)};
    if (address->any.sa_family == AF_INET) {
        endpoint.family = AF_INET;
        memcpy(endpoint.ip, v4_mapped_prefix, V4_AT);
        memcpy(endpoint.ip + V4_AT, &address->v4.sin_addr, 4);
    } else if (address->any.sa_family == AF_INET6) {
        endpoint.family = IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr) ? AF_INET : AF_INET6;
        memcpy(endpoint.ip, &address->v6.sin6_addr, 16);
    }
    return endpoint;
}

struct address endpoint_address(const struct endpoint *endpoint)
{
    struct address address = address_wildcard(endpoint->family, endpoint->port);
    if (endpoint->family == AF_INET)
        memcpy(&address.v4.sin_addr, endpoint->ip + V4_AT, 4);
    else if (endpoint->family == AF_INET6)
        memcpy(&address.v6.sin6_addr, endpoint->ip, 16);
    else
        address.length = UNIX_PATH_AT;
    return address;
}

struct address_text endpoint_text(const struct endpoint *endpoint)
{
    struct address address = endpoint_address(endpoint);
    return address_text(&address);
}

struct address_text endpoint_ip_text(const struct endpoint *endpoint)
{
    struct address_text out = {"unix"};
    if (endpoint->family == AF_INET || endpoint->family == AF_INET6)
        inet_ntop(endpoint->family, endpoint->ip + (endpoint->family == AF_INET ? V4_AT : 0),
                  out.text, sizeof(out.text));
    return out;
}

bool endpoint_is_wildcard(const struct endpoint *endpoint)
{
    size_t start = endpoint->family == AF_INET ? V4_AT : 0;
    return endpoint->family != AF_UNIX &&
           memcmp(endpoint->ip + start, &in6addr_any, 16 - start) == 0;
}

static void clear_host_bits(uint8_t ip[16], unsigned bits)
{
    for (unsigned i = bits / 8; i < 16; i++)
        ip[i] &= (uint8_t)(i == bits / 8 ? 0xff00U >> (bits % 8) : 0);
}

int cidr_parse(const char *word, struct cidr *cidr)
{
    char ip[INET6_ADDRSTRLEN] = {0};
    const char *slash = strchrnul(word, '/');
    size_t bracket = word[0] == '[' && slash[-1] == ']';
    size_t length = (size_t)(slash - word) - 2 * bracket;
    if (length >= sizeof(ip))
        return -EINVAL;
    memcpy(ip, word + bracket, length);

    memcpy(cidr->ip, v4_mapped_prefix, V4_AT);
    bool is_v4 = inet_pton(AF_INET, ip, cidr->ip + V4_AT) == 1;
    if (!is_v4 && inet_pton(AF_INET6, ip, cidr->ip) != 1)
        return -EINVAL;
    uint64_t width = is_v4 ? 32 : 128;
    uint64_t bits = width;
    if (*slash && number_parse(slash + 1, width, &bits) < 0)
        return -EINVAL;
    cidr->bits = (uint8_t)(bits + 128 - width);
    clear_host_bits(cidr->ip, cidr->bits);
    return 0;
}

int cidr_family(const struct cidr *cidr)
{
    return memcmp(cidr->ip, v4_mapped_prefix, V4_AT) == 0 ? AF_INET : AF_INET6;
}

struct address_text cidr_text(const struct cidr *cidr)
{
    struct endpoint network = {.family = (uint8_t)cidr_family(cidr)};
    memcpy(network.ip, cidr->ip, 16);
    struct address_text out = endpoint_ip_text(&network);
    size_t used = strlen(out.text);
    snprintf(out.text + used, sizeof(out.text) - used, "/%d",
             cidr->bits - (network.family == AF_INET ? V4_AT * 8 : 0));
    return out;
}

bool cidr_contains(const struct cidr *cidr, const struct endpoint *endpoint)
{
    uint8_t network[16];
    memcpy(network, endpoint->ip, 16);
    clear_host_bits(network, cidr->bits);
    return endpoint->family == cidr_family(cidr) && memcmp(network, cidr->ip, 16) == 0;
}
