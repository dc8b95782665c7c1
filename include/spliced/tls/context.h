// Certificates and settings, loaded once for a conf and shared by its sessions. Loading reads
// files.
#pragma once

#include <pthread.h>

#include "spliced/base/failure.h"
#include "spliced/tls/loader.h"

// Any path may be NULL where the use allows it.
struct tls_settings {
    const char *certificate, *key;
    const char *authorities; // a client's: NULL for the system's. A server's: NULL asks for none
    bool verifies;           // a client's
    bool sends_tickets;      // a server's
    bool allows_bare_fin;    // whether a FIN between records ends a stream as close_notify does
    struct bytes alpn_list;  // best first; copied
    const char *block_name;  // the listener or upstream, for hints in the log; NULL for a check
};

// The certificates of one listener, chosen by the name that a client asks for.
struct tls_server;

struct tls_server *tls_server_new(void);

// The first one added is the default.
int tls_server_add(struct tls_server *server, const struct tls_settings *settings,
                   struct tls_loader *loader, struct failure *failure);
void tls_server_free(struct tls_server *server); // takes NULL

// A name of the certificate added last that an earlier one answers for, or NULL.
const char *tls_server_lost_name(const struct tls_server *server);

// Its keys are the certificates' names and wildcards.
const struct map *tls_server_patterns(const struct tls_server *server);

// Whether a client that asks for this normalized name or pattern must show a certificate.
bool tls_server_verifies(const struct tls_server *server, const char *pattern);

// The settings towards one upstream's servers, and the sessions that they let us resume.
struct tls_client;

int tls_client_new(const struct tls_settings *settings, struct tls_loader *loader,
                   struct tls_client **client, struct failure *failure);
struct tls_client *tls_client_hold(struct tls_client *client); // takes NULL
void tls_client_drop(struct tls_client *client);               // takes NULL

// The keys of session tickets, so that clients can resume after an upgrade.
struct state_codec;
void tls_tickets_codec(struct state_codec *codec);

// Whether this kernel can encrypt for us. OpenSSL decides for each session, by its cipher.
bool tls_kernel_is_able(void);

static inline const char *tls_encrypter_word(bool is_offloaded)
{
    return is_offloaded ? "kernel" : "openssl";
}
