// Certificates and settings. They are loaded once for each conf, and its sessions share them.
// Loading reads files, so it can block.
#pragma once

#include <pthread.h>

#include "spliced/base/failure.h"
#include "spliced/tls/loader.h"

// Any path may be NULL where the use allows it.
struct tls_settings {
    const char *certificate, *key;
    // The CA file. If it is NULL, a client uses the system's CAs, and a server asks for no client
    // certificate.
    const char *authorities;
    bool verifies;          // clients only
    bool sends_tickets;     // servers only
    bool allows_bare_fin;   // whether a FIN between records ends a stream as close_notify does
    struct bytes alpn_list; // best first; copied
    const char *block_name; // the listener or upstream, for hints in the log; NULL for a check
};

// The certificates of one listener, chosen by the name that a client asks for.
struct tls_server;

struct tls_server *tls_server_new(void);

// The first certificate added is the default.
int tls_server_add(struct tls_server *server, const struct tls_settings *settings,
                   struct tls_loader *loader, struct failure *failure);
void tls_server_free(struct tls_server *server); // takes NULL

// A name in the newest certificate that an earlier certificate already serves, or NULL.
const char *tls_server_lost_name(const struct tls_server *server);

// Its keys are the certificates' names and wildcards.
const struct map *tls_server_patterns(const struct tls_server *server);

// Whether a client that asks for this normalized name or pattern must show a certificate.
bool tls_server_verifies(const struct tls_server *server, const char *pattern);

// The settings for connecting to one upstream's servers, and the sessions that can be resumed.
struct tls_client;

int tls_client_new(const struct tls_settings *settings, struct tls_loader *loader,
                   struct tls_client **client, struct failure *failure);
struct tls_client *tls_client_hold(struct tls_client *client); // takes NULL
void tls_client_drop(struct tls_client *client);               // takes NULL

// Saves or loads the session ticket keys, so that clients can resume after an upgrade.
struct state_codec;
void tls_tickets_codec(struct state_codec *codec);

// Whether this kernel supports kernel TLS. OpenSSL still decides for each session, by its cipher.
bool tls_kernel_is_able(void);

static inline const char *tls_encrypter_word(bool is_offloaded)
{
    return is_offloaded ? "kernel" : "openssl";
}
