// One run of one check against one server, on the main loop.
#pragma once

#include "spliced/base/timeout.h"
#include "spliced/conf/conf.h"
#include "spliced/upstream/connect/server_handshake.h"
#include "spliced/upstream/server.h"
#include "upstream/health/protocol/scram.h"

enum probe_result {
    PROBE_PASSED,
    PROBE_FAILED,       // no answer: counts towards `fall`
    PROBE_WRONG_ANSWER, // takes the server down at once, unless wrong-answer=count
    PROBE_OTHER_ROLE,   // a wrong answer from a healthy server: role= asks for the other role
    PROBE_INCONCLUSIVE, // a local problem, which says nothing about the server
};

struct probe {
    // Set by the owner. During a run, `conf` may be replaced by one with the same definition.
    struct ev_loop *loop;
    const struct check_conf *conf;
    struct server *server;
    void (*on_result)(struct probe *probe, enum probe_result result, const char *reason);

    ev_io io;
    struct timeout timeout;
    nanoseconds started_at;
    ev_child child;
    enum {
        PROBE_CONNECTING,
        PROBE_HANDSHAKING,
        PROBE_EXCHANGING,
        PROBE_CLOSING, // its result is known, unless the server refuses our certificate
    } phase;
    struct server_handshake *handshake; // if it has a PROXY header or TLS
    int http_status;                    // once it is known
    size_t step;                        // of a script
    size_t sent;                        // of that step, or of the request
    size_t matched;                     // how far the reply has been searched
    struct text reply;                  // over UDP, the latest datagram
    struct dialogue *dialogue;          // of a check that speaks a database's protocol
    struct scram_cache scram_cache;     // kept between runs
    struct {
        void (*run)(struct probe *probe);
        unsigned reads_left; // until the loop's next iteration
        unsigned ignored;    // datagrams that did not match the DNS query
        uint16_t query_id;
    } udp;
};

// `on_result` may run before this returns. The probe has stopped by the time `on_result` runs.
void probe_start(struct probe *probe);
void probe_stop(struct probe *probe); // safe on a zeroed probe

// The rest serves the probe_*.c files, which each run one type of check.

struct probe_ops {
    void (*start)(struct probe *probe);
    void (*time_out)(struct probe *probe); // must finish the probe
};

extern const struct probe_ops stream_probe_ops, program_probe_ops, dns_probe_ops,
    udp_script_probe_ops;

// The outcome of one step. After STEP_FINISHED_PROBE the probe has stopped and must not be used.
enum progress {
    STEP_DONE,
    STEP_WAITS,
    STEP_FINISHED_PROBE,
};

void probe_finish(struct probe *probe, enum probe_result result, const char *format, ...)
    PRINTF_LIKE(3);
void probe_finish_error(struct probe *probe, int error);
void probe_finish_unconnected(struct probe *probe, int error); // of socket_connect
struct bytes probe_reply(const struct probe *probe);
struct address probe_target(const struct probe *probe);

// Whether the probe goes to the port that traffic uses, where `tls` and `send-proxy` apply.
bool probe_uses_traffic_port(const struct probe *probe);
enum proxy_version probe_proxy_version(const struct probe *probe);
