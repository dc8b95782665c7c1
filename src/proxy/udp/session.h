// A session: a UDP client with a socket of its own towards a server. A request is a session that
// takes one datagram, and that later datagrams cannot find.
#pragma once

#include "proxy/udp/arrival.h"
#include "proxy/udp/server_socket.h"
#include "spliced/proxy/connection/connection.h"
#include "spliced/proxy/udp/receiver.h"
#include "spliced/proxy/udp/saved.h"
#include "spliced/wire/diagnosis.h"

// What a session needs only until it has a server.
struct session_setup {
    struct session *session;
    struct list node;                // in its worker's setups
    size_t size;                     // as counted in its worker's `setup_bytes`
    struct loaded_conf *loaded_conf; // held until it is routed
    const struct listen_conf *conf;
    struct quic_reader *reader;
    struct text header, held; // `held` is datagrams, each after its length in two bytes
    struct proxy_header origin;
    nanoseconds queued_at;
    struct server_request request;
};

// What a session needs to try other servers. It is freed when one answers.
struct session_retry {
    struct server *tried[MAX_TRIED_SERVERS]; // held
    unsigned attempts;                       // that have failed
    bool may_resend;                         // `data` is all that the client has sent
    size_t length;
    char data[];
};

struct sent_header {
    enum header_use use;
    uint32_t length;
    char data[];
};

struct session {
    struct connection connection;
    struct hash_node in_table;
    struct list in_wheel;
    struct list unanswered; // linked until a server first answers
    struct receiver *receiver;
    struct datagram_socket *socket; // from CONNECTION_OPEN
    struct relay_observer *observers;
    union {
        struct session_setup *setup; // until CONNECTION_OPEN; or NULL
        struct session_retry *retry; // from then on; or NULL
    };
    struct sent_header *header; // or NULL
    char *server_name;          // or NULL
    struct session_direction directions[2];
    struct response_facts response; // without `awaited`
    struct datagram_path path;
    bool expects_header;   // a PROXY header on each of the client's datagrams
    bool is_answer_due;    // the client has sent since the server last did
    bool has_heard_server; // its present one
};

static inline struct session *session_of(const struct connection *connection)
{
    return CONTAINER_OF(connection, struct session, connection);
}

static inline struct udp_worker *session_udp(const struct session *session)
{
    return session->connection.worker->udp;
}

static inline bool session_is_request(const struct session *session)
{
    return session->connection.settings->datagrams.mode == DATAGRAMS_REQUEST;
}

static inline void session_drop_datagrams(const struct session *session, enum drop_reason reason,
                                          size_t count)
{
    counter_add(&connection_counts(&session->connection)->datagrams.dropped[reason], count);
}

// From receiver.c. A receiver is watched while it serves or has sessions.
void receiver_add_session(struct receiver *receiver, struct session *session);
void receiver_remove_session(struct session *session);

// From session.c. Unless it says otherwise, any of these may end the session.
void session_start(const struct arrival *arrival);
void session_take(struct session *session, struct bytes datagram, nanoseconds now);
void session_close(struct connection *connection, enum close_reason reason);
void session_check_time(struct session *session);
socket_callback session_on_server_ready;
// Copies `common`, and fills in its `ops` and `settings`. Returns NULL when out of memory.
struct session *session_new(const struct connection *common, struct listener_settings *settings,
                            struct receiver *receiver, const struct datagram_path *path);
// Call once it has a server. It ends nothing.
void session_open(struct session *session);
void session_forward(struct session *session, struct bytes datagram, nanoseconds now);
// Closes it, and counts one more dropped datagram than it holds.
void session_close_unsent(struct session *session, enum close_reason reason);

// From session_setup.c. `session_begin` routes a new session and connects it, now or later.
void session_begin(struct session *session, const struct arrival *arrival);
void session_setup_take(struct session *session, struct bytes datagram);
void session_setup_restore(struct session *session, struct bytes header, struct bytes held);
void session_setup_abandon(struct session *session);
void session_setup_time_out(struct session *session);
void session_setup_free(struct session *session, enum drop_reason reason);

// From session_dial.c, which ends no session. Those that return an int return 0, -ENOENT if there
// is no server, -EHOSTUNREACH if none can be reached, or a shortage of ours.

// Connects to the server that `request` was granted or, failing that, to another. Frees `request`.
int session_dial(struct session *session, struct server_request *request,
                 const struct proxy_header *origin);
bool session_may_fall_back(const struct session *session);
void session_count_fallback(struct session *session);
// Moves an open session to another server. After a failure it keeps the one that it has.
int session_move(struct session *session, bool has_server_failed);
void session_start_socket(struct session *session);
void session_send(struct session *session, struct bytes datagram);
int session_set_header(struct session *session, struct bytes header, enum header_use use);
void session_keep_first_datagram(struct session *session, struct bytes datagram);
bool session_resend_first_datagram(struct session *session); // returns whether it could
void session_free_retry(struct session *session);

// From session_table.c.
struct session *session_find(const struct udp_worker *udp, const struct datagram_path *path,
                             const struct endpoint *client);
void session_table_add(struct session *session);
void session_table_remove(struct session *session);
// Calls session_check_time after `delay` or, if that is long, earlier.
void session_schedule(struct session *session, nanoseconds delay);

// From session_limits.c. session_admit counts `connection` under every limit, or under none.
enum drop_reason session_admit(struct connection *connection, nanoseconds now);
void session_cancel_admission(struct connection *connection);
void session_count_restored(const struct connection *connection);
void session_leave_limits(struct connection *connection);
void session_mark_unanswered(struct session *session);
void session_mark_answered(struct session *session);
// Closes the oldest unanswered session of the worker, if it is old enough. Returns whether it did.
bool session_evict_oldest(struct udp_worker *udp, nanoseconds now);

// From session_ops.c.
extern const struct connection_ops session_ops;
