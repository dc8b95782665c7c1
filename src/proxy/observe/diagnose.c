#include "spliced/proxy/observe/diagnose.h"

#include <linux/tcp.h>

struct diagnosis connection_diagnose(struct connection *connection, bool with_kernel_facts)
{
    struct traffic_view view =
        connection_view(connection, with_kernel_facts ? VIEW_KERNEL_BYTES : 0);
    struct diagnosis diagnosis = {0};
    nanoseconds now = clock_now();
    connection->ops->diagnose(connection, with_kernel_facts, now, &diagnosis);
    diagnosis.age = now - connection->accepted_at;
    diagnosis.idle = MIN(connection_idle(connection, &view.directions[SIDE_CLIENT], now),
                         connection_idle(connection, &view.directions[SIDE_SERVER], now));
    return diagnosis;
}

// An older kernel fills in less, and the rest stays 0.
struct leg_facts leg_facts_of_socket(int fd)
{
    struct tcp_info info = {0};
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) < 0)
        return (struct leg_facts){0};
    return (struct leg_facts){
        .is_known = true,
        .rtt_microseconds = info.tcpi_rtt,
        .min_rtt_microseconds = MIN(info.tcpi_min_rtt, info.tcpi_rtt), // ~0 until it is measured
        .sent = info.tcpi_data_segs_out,
        .retransmitted = info.tcpi_total_retrans,
        .received = info.tcpi_data_segs_in,
        .out_of_order = info.tcpi_rcv_ooopack,
        .sending = (nanoseconds)info.tcpi_busy_time * MICROSECOND,
        .window_full = (nanoseconds)info.tcpi_rwnd_limited * MICROSECOND,
    };
}
