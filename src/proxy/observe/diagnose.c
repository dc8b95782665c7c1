#include "spliced/proxy/observe/diagnose.h"

struct diagnosis connection_diagnose(struct connection *connection, bool with_kernel_facts)
{
    struct traffic_view view =
        connection_view(connection, with_kernel_facts ? VIEW_KERNEL_BYTES : 0);
    nanoseconds now = clock_now();
    return (struct diagnosis){
        .age = now - connection->accepted_at,
        .idle = MIN(connection_idle(connection, &view.directions[SIDE_CLIENT], now),
                    connection_idle(connection, &view.directions[SIDE_SERVER], now)),
        .connecting = connection->connect_microseconds * MICROSECOND,
    };
}
