// One run of one check against one server, on the main loop.
#pragma once

#include "spliced/base/timeout.h"
#include "spliced/conf/conf.h"
#include "spliced/upstream/connect/server_handshake.h"
#include "spliced/upstream/server.h"

enum verdict {
    VERDICT_PASSED,
    VERDICT_FAILED,    // no answer: counts towards `fall`
    VERDICT_WRONG,     // takes the server down at once, unless wrong-answer=count
    VERDICT_UNDECIDED, // trouble of our own, which says nothing of the server
};

struct probe {
    // Set by the owner. `conf` may be changed in mid-run, to one that asks the same.
    struct ev_loop *loop;
    const struct check_conf *conf;
    struct server *server;
    void (*on_verdict)(struct probe *probe, enum verdict verdict, const char *reason);

    ev_io io;
    struct timeout timeout;
    nanoseconds started_at;
    ev_child child;
    enum {
        PROBE_CONNECTING,
        PROBE_HANDSHAKING,
        PROBE_TALKING,
        PROBE_CLOSING, // it has passed, unless the server refuses our certificate
    } phase;
    struct server_handshake *handshake; // if it has a PROXY header or TLS
    int http_status;                    // once it is known
    size_t step;                        // of a script
    size_t sent;                        // of that step, or of the request
    size_t matched;                     // how far the reply has been searched
    struct text reply;
};

// The verdict may come before this returns. The probe has stopped by then.
void probe_start(struct probe *probe);
void probe_stop(struct probe *probe); // safe on a zeroed probe

// For the kinds of probe.
void probe_conclude(struct probe *probe, enum verdict verdict, const char *format, ...)
    PRINTF_LIKE(3);
void probe_conclude_error(struct probe *probe, int error);
struct address probe_target(const struct probe *probe);

// Whether it goes to the clients' port, where the upstream's `tls` and `send-proxy` apply.
bool probe_is_as_traffic(const struct probe *probe);
void probe_socket_start(struct probe *probe);
void probe_socket_time_out(struct probe *probe);
void probe_program_start(struct probe *probe);
