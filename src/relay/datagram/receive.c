// Reads datagrams, and the errors that ICMP reports.
#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/udp.h>
#include <sys/mman.h>
#include <time.h>

// This needs struct timespec first.
#include <linux/errqueue.h>

#include "relay/datagram/context.h"
#include "spliced/base/socket.h"
#include "spliced/relay/datagram/options.h"

#define MAX_ERRORS_AT_ONCE 64
#define RELEASE_PERIOD (100 * MILLISECOND)

static void reset_slot(struct datagram_context *context, size_t slot)
{
    context->messages[slot].msg_hdr = (struct msghdr){
        .msg_name = &context->senders[slot],
        .msg_namelen = sizeof(context->senders[slot]),
        .msg_iov = &context->vectors[slot],
        .msg_iovlen = 1,
        .msg_control = &context->controls[slot],
        .msg_controllen = sizeof(context->controls[slot]),
    };
}

// Large datagrams touch megabytes of slots. Those pages are returned after a period with no read.
static void on_release(struct ev_loop *loop, ev_timer *timer, UNUSED int events)
{
    struct datagram_context *context = CONTAINER_OF(timer, struct datagram_context, release);
    bool is_in_use = context->has_read || context->queued > 0;
    context->has_read = false;
    if (is_in_use)
        return;
    ev_timer_stop(loop, timer);
    size_t page = (size_t)getpagesize();
    size_t skipped = -(uintptr_t)context->slots % page;
    madvise((char *)context->slots + skipped, (sizeof(context->slots) - skipped) / page * page,
            MADV_DONTNEED);
}

void datagram_slots_init(struct datagram_context *context)
{
    ev_timer_init(&context->release, on_release, 0, to_seconds(RELEASE_PERIOD));
    for (size_t slot = 0; slot < SLOT_COUNT; slot++) {
        context->vectors[slot] = (struct iovec){context->slots[slot], SLOT_SIZE};
        reset_slot(context, slot);
    }
}

static struct endpoint v4_endpoint(struct in_addr ip, in_port_t port)
{
    struct endpoint endpoint = {.ip = {[10] = 0xff, 0xff}, .port = ntohs(port), .family = AF_INET};
    memcpy(endpoint.ip + 12, &ip, sizeof(ip));
    return endpoint;
}

static struct endpoint v6_endpoint(const struct in6_addr *ip, in_port_t port)
{
    struct endpoint endpoint = {.port = ntohs(port),
                                .family = IN6_IS_ADDR_V4MAPPED(ip) ? AF_INET : AF_INET6};
    memcpy(endpoint.ip, ip, sizeof(*ip));
    return endpoint;
}

static struct datagram_path path_from(const union ip_address *sender)
{
    if (sender->any.sa_family == AF_INET)
        return (struct datagram_path){.peer =
                                          v4_endpoint(sender->v4.sin_addr, sender->v4.sin_port)};
    return (struct datagram_path){.peer = v6_endpoint(&sender->v6.sin6_addr, sender->v6.sin6_port),
                                  .scope = sender->v6.sin6_scope_id};
}

static void read_v6_destination(const struct cmsghdr *control, struct datagram_path *path)
{
    struct in6_pktinfo info;
    memcpy(&info, CMSG_DATA(control), sizeof(info));
    // No answer can come from a group's address.
    if (!IN6_IS_ADDR_MULTICAST(&info.ipi6_addr))
        path->local = v6_endpoint(&info.ipi6_addr, 0);
    if (IN6_IS_ADDR_LINKLOCAL(&info.ipi6_addr))
        path->scope = info.ipi6_ifindex;
}

static void read_control(const struct cmsghdr *control, struct datagram_run *run)
{
    if (control->cmsg_level == IPPROTO_UDP && control->cmsg_type == UDP_GRO) {
        int segment;
        memcpy(&segment, CMSG_DATA(control), sizeof(segment));
        run->segment = (size_t)MAX(segment, 1);
        run->count = (run->rest.length + run->segment - 1) / run->segment;
    } else if (control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_PKTINFO) {
        struct in_pktinfo info;
        memcpy(&info, CMSG_DATA(control), sizeof(info));
        run->path.local = v4_endpoint(info.ipi_spec_dst, 0);
    } else if (control->cmsg_level == IPPROTO_IPV6 && control->cmsg_type == IPV6_PKTINFO) {
        read_v6_destination(control, &run->path);
    }
}

static void describe(struct datagram_context *context, struct datagram_socket *socket, size_t slot,
                     struct datagram_run *run)
{
    struct msghdr *message = &context->messages[slot].msg_hdr;
    run->rest = (struct bytes){context->slots[slot], context->messages[slot].msg_len};
    run->segment = run->rest.length;
    run->count = 1;
    if (socket->peer == SIDE_CLIENT)
        run->path = path_from(&context->senders[slot]);
    for (struct cmsghdr *at = CMSG_FIRSTHDR(message); at; at = CMSG_NXTHDR(message, at))
        read_control(at, run);
    // Without all of its control messages, a run could pass for one datagram.
    if (message->msg_flags & (MSG_TRUNC | MSG_CTRUNC)) {
        counter_add(&socket->counts->dropped[DROP_TOO_LARGE], run->count);
        run->count = 0;
    }
    reset_slot(context, slot);
}

void datagram_socket_read_singly(struct datagram_socket *socket)
{
    socket->single_reads = MAX_SINGLE_READS;
}

void datagram_socket_read_batches(struct datagram_socket *socket)
{
    socket->single_reads = 0;
    udp_allow_gro(socket->io.fd);
}

static size_t read_one(struct datagram_context *context, struct datagram_socket *socket)
{
    char *slot = context->slots[context->used_slots];
    ssize_t length = socket_receive(socket->io.fd, slot, SLOT_SIZE);
    if (length < 0)
        return 0;
    context->runs->rest = (struct bytes){slot, (size_t)length};
    context->runs->segment = (size_t)length;
    context->runs->count = 1;
    if (--socket->single_reads == 0)
        datagram_socket_read_batches(socket);
    return 1;
}

static size_t read_many(struct datagram_context *context, struct datagram_socket *socket)
{
    size_t first = context->used_slots;
    int count = recvmmsg(socket->io.fd, &context->messages[first], RECEIVE_BATCH, 0, NULL);
    for (int i = 0; i < count; i++)
        describe(context, socket, first + (size_t)i, &context->runs[i]);
    return (size_t)MAX(count, 0);
}

struct datagram_batch datagram_receive(struct datagram_context *context,
                                       struct datagram_socket *socket)
{
    if (context->used_slots + RECEIVE_BATCH > SLOT_COUNT)
        datagram_flush(context);
    if (context->queued == 0)
        context->used_slots = 0;
    size_t count = socket->single_reads ? read_one(context, socket) : read_many(context, socket);
    struct datagram_batch batch = {context->runs, count, clock_now()};
    context->used_slots += batch.count;
    context->has_read |= count > 0;
    if (count > 0 && !ev_is_active(&context->release))
        ev_timer_again(context->loop, &context->release);
    datagram_socket_note_read(context, socket, &batch, count == RECEIVE_BATCH);
    return batch;
}

static void note_error(struct datagram_socket *socket, const struct cmsghdr *control,
                       struct datagram_errors *errors)
{
    struct sock_extended_err report;
    if (!(control->cmsg_level == IPPROTO_IP && control->cmsg_type == IP_RECVERR) &&
        !(control->cmsg_level == IPPROTO_IPV6 && control->cmsg_type == IPV6_RECVERR))
        return;
    memcpy(&report, CMSG_DATA(control), sizeof(report));
    // A local error was counted when its send failed.
    if (report.ee_origin != SO_EE_ORIGIN_ICMP && report.ee_origin != SO_EE_ORIGIN_ICMP6)
        return;
    // Neither is the server's fault. After EMSGSIZE the kernel knows the path's MTU, and fragments.
    bool lost_a_fragment = report.ee_origin == SO_EE_ORIGIN_ICMP6 &&
                           report.ee_type == ICMP6_TIME_EXCEEDED &&
                           report.ee_code == ICMP6_TIME_EXCEED_REASSEMBLY;
    if (report.ee_errno == EMSGSIZE || lost_a_fragment) {
        datagram_drop(socket->counts, DROP_TOO_LARGE);
        return;
    }
    errors->count++;
    errors->error = -(int)report.ee_errno;
    errors->was_refused |= report.ee_errno == ECONNREFUSED || report.ee_errno == EACCES;
}

struct datagram_errors datagram_take_errors(struct datagram_socket *socket)
{
    struct datagram_errors errors = {0};
    for (int i = 0; i < MAX_ERRORS_AT_ONCE; i++) {
        struct control_space space;
        struct msghdr message = {.msg_control = &space, .msg_controllen = sizeof(space)};
        if (recvmsg(socket->io.fd, &message, MSG_ERRQUEUE) < 0)
            break;
        for (struct cmsghdr *at = CMSG_FIRSTHDR(&message); at; at = CMSG_NXTHDR(&message, at))
            note_error(socket, at, &errors);
    }
    return errors;
}
