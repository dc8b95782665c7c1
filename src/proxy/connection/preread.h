// What spliced reads from a client for itself, before it dials: a PROXY header, and then a TLS
// handshake or the hello that routing needs. These are single steps; stream.c puts them in order.
#pragma once

#include "proxy/connection/starttls.h"
#include "spliced/base/timeout.h"
#include "spliced/proxy/limits/pending_handshakes.h"
#include "spliced/proxy/loaded_conf.h"
#include "spliced/tls/session.h"
#include "spliced/wire/hello.h"
#include "spliced/wire/http_host.h"
#include "spliced/wire/proxy_header.h"

enum preread_stage {
    PREREAD_WITHOUT_TLS, // the listener decrypts nothing
    PREREAD_BEFORE_TLS,  // the client may yet pass through; if it does, the stage stays
    PREREAD_HANDSHAKE,
    PREREAD_AFTER_TLS, // `input` is decrypted
};

struct preread {
    struct connection *connection;
    // Held from the start to the stop, so that a reload cannot free the next two.
    struct loaded_conf *loaded_conf;
    const struct listen_conf *conf;
    const struct tls_server *tls; // NULL unless the listener terminates TLS
    struct pending_handshake pending;
    ev_io io;
    struct timeout timeout;    // `handshake-timeout`
    enum close_reason failure; // CLOSE_NONE until a step fails
    struct text header;
    struct text input; // read for routing, and still owed to the server
    struct hello hello;
    enum hello_progress progress;
    enum preread_stage stage;
    struct http_host host;
    struct server_name_text server_name;
    struct proxy_tls client_tls;
    struct starttls starttls;
};

bool preread_is_needed(const struct listen_conf *conf);
bool preread_expects_header(const struct listen_conf *conf, const struct endpoint *peer);

// NULL when out of memory.
struct preread *preread_new(struct connection *connection, int fd,
                            void (*on_ready)(struct ev_loop *, ev_io *, int),
                            void (*on_timeout)(struct timeout *));
void preread_free(struct preread *preread); // takes NULL

// Puts back what an earlier program had read. If the header is whole, pass where to parse it to.
// Returns 0 or -ENOMEM.
int preread_restore(struct preread *preread, struct bytes header, struct bytes input,
                    struct proxy_header *whole_header);

// Takes the conf and starts the timeout. The connection's settings must be those in force.
void preread_start(struct preread *preread);

// Stops the watchers and releases the conf. What was read stays.
void preread_stop(struct preread *preread);
void preread_move_to_loop(struct preread *preread, struct ev_loop *from, struct ev_loop *to);

// Adds what has come to `input`. Returns its length, 0 at the end of the stream, or a negative
// errno. Sets `failure` if need be.
ssize_t preread_receive(struct preread *preread);

// The same for a client whose TLS spliced terminates. Returns as tls_read does.
ssize_t preread_receive_decrypted(struct preread *preread, struct tls_session *tls);

// Each step reads what has come, and returns whether it is complete. If not, it has either set
// `failure` or waits for more.
bool preread_header(struct preread *preread, struct proxy_header *header);
bool preread_tls_handshake(struct preread *preread, struct tls_session *tls);
bool preread_hello(struct preread *preread);
bool preread_decrypted(struct preread *preread, struct tls_session *tls);

// Starts to terminate TLS. What was read so far becomes the start of the handshake. Returns 0 or
// -ENOMEM.
int preread_begin_tls(struct preread *preread, struct relay *relay);

// These use the TLS session, or the hello if `tls` is NULL.
//
// Whether routing or balancing needs more of this client's first bytes.
bool preread_needs_more(const struct preread *preread, const struct tls_session *tls);

// Whether a client that has stopped sending can be routed by what it has sent. It may be waiting
// for the server to speak.
bool preread_may_route_silence(const struct preread *preread, const struct tls_session *tls);

// For a listener with `tls`: whether this client's route, by what has come so far, is
// `passthrough`.
bool preread_passes_through(const struct preread *preread);

// Notes the server name, protocol and certificate, which logs and the server's PROXY header need.
void preread_describe_client(struct preread *preread, const struct tls_session *tls,
                             struct proxy_header *origin);
unsigned preread_choose_target(const struct preread *preread, const struct tls_session *tls);
