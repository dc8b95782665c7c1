// The conversations of `check postgres`, `mysql`, `redis` and `ldap`. They do no I/O: the server's
// bytes go in, and the bytes to send and a verdict come out. probe_protocol.c drives them.
#pragma once

#include "spliced/conf/check_conf.h"
#include "upstream/health/protocol/scram.h"

enum dialogue_verdict {
    DIALOGUE_UNDECIDED,
    DIALOGUE_PASSED,
    DIALOGUE_OTHER_ROLE, // the server is healthy, but role= asks for the other role
    DIALOGUE_BUSY,       // the server is overloaded, which may soon pass
    DIALOGUE_FAILED,
};

// What the driver does once it has sent `output`.
enum dialogue_next {
    DIALOGUE_READ,
    DIALOGUE_START_TLS,   // then it calls dialogue_resume_in_tls
    DIALOGUE_AWAIT_CLOSE, // it has logged out; slapd logs a line if the client closes first
    DIALOGUE_CLOSE,
};

struct dialogue {
    // Set by the owner.
    const struct check_conf *conf;
    struct scram_cache *scram_cache; // outlives the dialogue, and serves one password
    char random[SCRAM_RANDOM_SIZE];
    bool wants_tls;  // MySQL only, which asks for TLS after the server's greeting
    bool is_private; // TLS or a unix socket

    struct text output; // the owner clears it once it is sent
    enum dialogue_next next;
    const char *awaited; // names what the server must send next
    enum dialogue_verdict verdict;
    struct text reason;

    int state; // of the protocol's own enum; 0 until the server's first message
    struct scram scram;
    struct {
        uint8_t sequence;
        bool uses_sha2;
        char challenge[20];
    } mysql;
};

bool dialogue_exists_for(enum check_kind kind);
void dialogue_start(struct dialogue *dialogue);

// Handles the whole messages at the start of `input`, and returns how many bytes they took.
size_t dialogue_read(struct dialogue *dialogue, struct bytes input);

void dialogue_resume_in_tls(struct dialogue *dialogue);
bool dialogue_is_out_of_memory(const struct dialogue *dialogue);
void dialogue_free(struct dialogue *dialogue);

// The rest serves the protocols' files.

struct dialogue_ops {
    void (*start)(struct dialogue *dialogue);
    // Handles one message and returns its length. Returns 0 if the input has no whole message.
    size_t (*read)(struct dialogue *dialogue, struct bytes input);
    void (*resume_in_tls)(struct dialogue *dialogue);
};

extern const struct dialogue_ops postgres_dialogue_ops, mysql_dialogue_ops, redis_dialogue_ops,
    ldap_dialogue_ops;

// Only the first verdict counts. The conversation goes on, so that it can end politely.
void dialogue_decide(struct dialogue *dialogue, enum dialogue_verdict verdict, const char *format,
                     ...) PRINTF_LIKE(3);
void dialogue_decide_role(struct dialogue *dialogue, bool is_primary);

// The reason is `label` and the server's text, escaped and without the password.
void dialogue_decide_quoting(struct dialogue *dialogue, enum dialogue_verdict verdict,
                             const char *label, struct bytes text);

// These fail the check and end the conversation at once.
void dialogue_abort(struct dialogue *dialogue, const char *reason);
void dialogue_abort_unexpected(struct dialogue *dialogue, const char *protocol, struct bytes input);
