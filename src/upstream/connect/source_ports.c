#include "spliced/upstream/connect/source_ports.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>

#include "spliced/base/file.h"
#include "spliced/base/map.h"
#include "spliced/base/socket.h"

#ifndef IP_LOCAL_PORT_RANGE
#define IP_LOCAL_PORT_RANGE 51
#endif
#define WHOLE_SYSTEM_RANGE ((int)0xffff0000)

#define TIME_WAIT_LENGTH MINUTE
// As with the kernel's tcp_tw_reuse, the server gets time to repeat a FIN whose ACK was lost.
#define REUSE_AGE SECOND
// Other programs cannot use a port that we have bound, so many ports are reused sooner than a few.
#define PRESSURE_REUSE_AGE (100 * MILLISECOND)
#define EXHAUSTED_REUSE_AGE (10 * MILLISECOND)
#define SEARCH_PAUSE (100 * MILLISECOND)
// After this many refusals, only one dial in this many tries a reused port.
#define MAX_REFUSALS 32
// After this many failed guesses in a row, guessing stops until the kernel's next search.
#define MAX_GUESSES 16
#define SYSCTL_PERIOD SECOND
// Once in this period, a dial lets the kernel choose our address, in case the route has changed.
#define ROUTE_PERIOD SECOND

struct closed_port {
    struct list in_server, in_process;
    nanoseconds closed_at;
    uint16_t number;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list all_closed = {&all_closed, &all_closed}; // oldest first
static size_t closed_count;

// These start at the kernel's defaults, until read_sysctls has run.
static _Atomic unsigned range_first = 32768, range_size = 28232, tcp_tw_reuse = 2;
static _Atomic nanoseconds sysctls_read_at;

static void read_sysctls(nanoseconds now)
{
    if (now - sysctls_read_at < SYSCTL_PERIOD)
        return;
    sysctls_read_at = now;
    struct port_range range = local_port_range();
    range_first = range.first;
    range_size = range.size;
    tcp_tw_reuse = (unsigned)file_read_number("/proc/sys/net/ipv4/tcp_tw_reuse", tcp_tw_reuse);
}

// How long the kernel avoids a port that we have closed.
static nanoseconds kernel_hold_time(const struct address *server)
{
    bool is_loopback = server->any.sa_family == AF_INET
                           ? ntohl(server->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                           : IN6_IS_ADDR_LOOPBACK(&server->v6.sin6_addr);
    return tcp_tw_reuse == 1 || (tcp_tw_reuse == 2 && is_loopback) ? REUSE_AGE : TIME_WAIT_LENGTH;
}

// `busy_until` is a leaky bucket. On its scale, BURST is a burst of a sixteenth of the port range.
#define BURST (TIME_WAIT_LENGTH / 4)

static bool is_under_pressure(const struct source_ports *ports, nanoseconds now)
{
    return ports->busy_until - now > BURST;
}

// Two concurrent closes may count as one, which at worst delays reuse by a few ports.
static void count_close(struct source_ports *ports, const struct address *server, nanoseconds now)
{
    nanoseconds hold = kernel_hold_time(server);
    // With a shorter hold time the bucket starts fuller, and only a higher rate fills it.
    nanoseconds floor = now + BURST - hold / 4;
    nanoseconds until = ports->busy_until;
    until = MAX(until, floor) + hold / MAX(range_size / 4, 1);
    ports->busy_until = MIN(until, now + BURST + hold / 4);
}

static void forget(struct closed_port *port)
{
    list_remove(&port->in_server);
    list_remove(&port->in_process);
    closed_count--;
    free(port);
}

static void forget_expired(nanoseconds now)
{
    list_for_each (struct closed_port, port, &all_closed, in_process) {
        if (now - port->closed_at < TIME_WAIT_LENGTH)
            return;
        forget(port);
    }
}

// If memory runs out, the port is simply not reused.
static void remember(struct source_ports *ports, uint16_t number, nanoseconds closed_at)
{
    struct closed_port *port = malloc(sizeof(*port));
    if (!port)
        return;
    *port = (struct closed_port){.closed_at = closed_at, .number = number};
    list_append(&ports->closed, &port->in_server);
    list_append(&all_closed, &port->in_process);
    closed_count++;
}

void source_ports_init(struct source_ports *ports)
{
    list_init(&ports->closed);
}

void source_ports_free(struct source_ports *ports)
{
    pthread_mutex_lock(&lock);
    list_for_each (struct closed_port, port, &ports->closed, in_server)
        forget(port);
    pthread_mutex_unlock(&lock);
}

static bool uses_timestamps(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_options & TCPI_OPT_TIMESTAMPS;
}

void source_ports_note_close(struct source_ports *ports, const struct address *server, int fd)
{
    nanoseconds now = clock_now();
    read_sysctls(now);
    count_close(ports, server, now);
    if (!is_under_pressure(ports, now))
        return;
    // Reuse would fail, and older kernels would then keep the port from dials to other servers too.
    ports->lacks_timestamps = !uses_timestamps(fd);
    if (ports->lacks_timestamps)
        return;
    struct endpoint local = socket_local_endpoint(fd);
    if (local.port == 0)
        return;
    pthread_mutex_lock(&lock);
    forget_expired(now);
    if (ports->local.family == AF_UNSPEC)
        ports->local = local;
    // The list can outgrow the number of ports only if a server refuses reuse.
    if (closed_count <= UINT16_MAX)
        remember(ports, local.port, now);
    pthread_mutex_unlock(&lock);
}

static nanoseconds min_reuse_age(const struct source_ports *ports)
{
    if (source_ports_are_exhausted(ports))
        return EXHAUSTED_REUSE_AGE;
    return closed_count > range_size / 8 ? PRESSURE_REUSE_AGE : REUSE_AGE;
}

int source_ports_take(struct source_ports *ports, struct endpoint *source)
{
    nanoseconds now = clock_now();
    if (!is_under_pressure(ports, now))
        return -ENOENT;
    if (ports->refusals >= MAX_REFUSALS && ++ports->refusals % MAX_REFUSALS != 0 &&
        !source_ports_are_exhausted(ports))
        return -ENOENT;
    pthread_mutex_lock(&lock);
    forget_expired(now);
    struct closed_port *oldest = CONTAINER_OF(ports->closed.next, struct closed_port, in_server);
    bool has_port =
        !list_is_empty(&ports->closed) && now - oldest->closed_at >= min_reuse_age(ports);
    if (has_port && source->family == AF_UNSPEC && now - ports->routed_at > ROUTE_PERIOD &&
        !source_ports_are_exhausted(ports)) {
        ports->routed_at = now;
        has_port = false;
        forget(oldest);
    } else if (has_port) {
        // Binding the wildcard would clash with sockets that use this port on our other addresses.
        if (source->family == AF_UNSPEC)
            *source = ports->local;
        source->port = oldest->number;
        forget(oldest);
    }
    pthread_mutex_unlock(&lock);
    return has_port ? 0 : -ENOENT;
}

// In doubt, the port counts as reserved.
static bool is_reserved(unsigned port)
{
    struct reserved_ports reserved;
    return reserved_ports_read(&reserved) < 0 || reserved_ports_cover(&reserved, port, port);
}

int source_ports_guess(struct source_ports *ports, uint16_t *port)
{
    while (!ports->lacks_timestamps && ports->guesses < MAX_GUESSES) {
        nanoseconds now = clock_now();
        *port =
            (uint16_t)(range_first + hash_bytes(&now, sizeof(now), ports->guesses++) % range_size);
        if (!is_reserved(*port))
            return 0;
    }
    return -ENOENT;
}

void source_ports_note_good_guess(struct source_ports *ports)
{
    ports->guesses = 0;
}

void source_ports_note_reuse(struct source_ports *ports, bool has_worked)
{
    if (has_worked && ports->refusals)
        ports->refusals = 0;
    else if (!has_worked && ports->refusals < MAX_REFUSALS)
        ports->refusals++;
}

// connect tries every even port before the first odd one, which takes milliseconds once the even
// ports are all in use. This option makes it try both kinds. It is set only under load, because
// other programs' bind calls rely on the odd ports.
void source_ports_prepare_search(const struct source_ports *ports, int fd, unsigned connections)
{
    if (connections > range_size / 8 || is_under_pressure(ports, clock_now()))
        socket_set(fd, IPPROTO_IP, IP_LOCAL_PORT_RANGE, WHOLE_SYSTEM_RANGE);
}

void source_ports_note_route(struct source_ports *ports, int fd)
{
    if (!is_under_pressure(ports, clock_now()))
        return;
    struct endpoint local = socket_local_endpoint(fd);
    pthread_mutex_lock(&lock);
    ports->local = local;
    pthread_mutex_unlock(&lock);
}

void source_ports_note_exhausted(struct source_ports *ports)
{
    nanoseconds now = clock_now();
    read_sysctls(now);
    ports->exhausted_until = now + SEARCH_PAUSE;
    ports->busy_until = now + 2 * BURST;
    ports->guesses = 0;
}

bool source_ports_are_exhausted(const struct source_ports *ports)
{
    return ports->exhausted_until && clock_now() < ports->exhausted_until;
}

static void restore_ports(struct source_ports *ports, const char *numbers)
{
    nanoseconds now = clock_now();
    read_sysctls(now);
    // The state may be old or damaged.
    ports->busy_until = MIN(ports->busy_until, now + 2 * BURST);
    if (ports->local.family != AF_INET && ports->local.family != AF_INET6)
        return;
    for (char *end; *numbers && closed_count <= UINT16_MAX; numbers = end + (*end != '\0')) {
        unsigned long number = strtoul(numbers, &end, 10);
        if (number > 0 && number <= UINT16_MAX)
            remember(ports, (uint16_t)number, now - PRESSURE_REUSE_AGE);
    }
}

void source_ports_codec(struct state_codec *codec, struct source_ports *ports)
{
    // The ports are decimal numbers, separated by commas. A newly loaded server has none yet.
    AUTO_TEXT struct text list = {0};
    list_for_each (const struct closed_port, port, &ports->closed, in_server)
        text_printf(&list, "%s%u", list.length ? "," : "", port->number);
    const char *numbers = list.failed ? NULL : list.data;
    nanoseconds busy_until = ports->busy_until;
    codec->group = "reuse";
    codec_time(codec, "until", &busy_until);
    codec_endpoint(codec, "address", &ports->local);
    codec_string(codec, "ports", &numbers);
    codec->group = NULL;
    ports->busy_until = busy_until;
    if (codec_is_loading(codec) && numbers)
        restore_ports(ports, numbers);
}
