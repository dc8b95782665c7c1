// `check postgres`: version 3.0 of PostgreSQL's protocol. It logs in, asks for the role if role= is
// set, and sends Terminate.
#include "upstream/health/protocol/dialogue.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "upstream/health/protocol/message.h"

#define PROTOCOL_VERSION 0x30000
#define HEADER_SIZE 5
#define MAX_MESSAGE 30000
#define TOO_MANY_CONNECTIONS "53300"

enum state {
    AWAITS_METHOD,
    AWAITS_SCRAM_CHALLENGE,
    AWAITS_SCRAM_SIGNATURE,
    AWAITS_LOGIN,
    AWAITS_READY,
    AWAITS_ROLE,
    AWAITS_QUERY_END,
};

enum authentication {
    AUTH_OK = 0,
    AUTH_PASSWORD = 3,
    AUTH_MD5 = 5,
    AUTH_SASL = 10,
    AUTH_SASL_CONTINUE = 11,
    AUTH_SASL_FINAL = 12,
};

static void add_number(struct text *out, size_t number)
{
    uint32_t value = htonl((uint32_t)number);
    text_add_bytes(out, &value, sizeof(value));
}

static void add_string(struct text *out, const char *string)
{
    text_add_bytes(out, string, strlen(string) + 1);
}

// The startup message has the type "".
static void send_message(struct dialogue *dialogue, const char *type, const struct text *body)
{
    text_add(&dialogue->output, type);
    add_number(&dialogue->output, body->length + 4);
    text_add_bytes(&dialogue->output, text_string(body), body->length);
    dialogue->output.failed |= body->failed;
}

static void send_string(struct dialogue *dialogue, const char *type, const char *string)
{
    AUTO_TEXT struct text body = {0};
    add_string(&body, string);
    send_message(dialogue, type, &body);
}

static void leave(struct dialogue *dialogue)
{
    send_message(dialogue, "X", &(struct text){0});
    dialogue->next = DIALOGUE_AWAIT_CLOSE;
}

static void start(struct dialogue *dialogue)
{
    const struct check_conf *conf = dialogue->conf;
    const char *database = conf->database ? conf->database : "postgres";
    const char *words[] = {"user", conf->user, "database", database, "application_name", "spliced"};
    AUTO_TEXT struct text body = {0};
    add_number(&body, PROTOCOL_VERSION);
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        add_string(&body, words[i]);
    add_string(&body, "");
    send_message(dialogue, "", &body);
    dialogue->awaited = "the answer to the login";
}

static bool md5_in_hex(struct bytes first, struct bytes second, char *out)
{
    char digest[MD5_SIZE];
    if (!login_digest(LOGIN_MD5, first, second, digest))
        return false;
    for (size_t i = 0; i < MD5_SIZE; i++)
        snprintf(out + 2 * i, 3, "%02x", (uint8_t)digest[i]);
    return true;
}

static void send_md5(struct dialogue *dialogue, struct bytes salt)
{
    const struct check_conf *conf = dialogue->conf;
    char stored[2 * MD5_SIZE + 1];
    char answer[3 + sizeof(stored)] = "md5";
    if (md5_in_hex(string_bytes(conf->password), string_bytes(conf->user), stored) &&
        md5_in_hex(string_bytes(stored), salt, answer + 3))
        send_string(dialogue, "p", answer);
    else
        dialogue_abort(dialogue, "the server asks for MD5, which this OpenSSL does not offer");
}

static bool offers_scram(struct bytes mechanisms)
{
    while (mechanisms.length)
        if (message_is(message_take_until(&mechanisms, '\0'), "SCRAM-SHA-256"))
            return true;
    return false;
}

static void start_scram(struct dialogue *dialogue)
{
    AUTO_TEXT struct text first = {0};
    AUTO_TEXT struct text body = {0};
    scram_start(&dialogue->scram, dialogue->random, &first);
    add_string(&body, "SCRAM-SHA-256");
    add_number(&body, first.length);
    text_add(&body, text_string(&first));
    body.failed |= first.failed;
    send_message(dialogue, "p", &body);
    dialogue->state = AWAITS_SCRAM_CHALLENGE;
}

static void answer_scram(struct dialogue *dialogue, struct bytes challenge)
{
    AUTO_TEXT struct text body = {0};
    const char *problem = scram_answer(&dialogue->scram, dialogue->scram_cache,
                                       dialogue->conf->password, challenge, &body);
    if (problem)
        dialogue_abort(dialogue, problem);
    else
        send_message(dialogue, "p", &body);
    dialogue->state = AWAITS_SCRAM_SIGNATURE;
}

static void authenticate(struct dialogue *dialogue, uint32_t method, struct bytes body)
{
    const struct check_conf *conf = dialogue->conf;
    dialogue->state = AWAITS_LOGIN;
    if (!conf->password) {
        // PostgreSQL logs nothing if a client just closes here, as psql does before it prompts.
        if (conf->role == CHECK_ROLE_ANY)
            dialogue_decide(dialogue, DIALOGUE_PASSED, "it accepts connections");
        dialogue_abort(dialogue, "the server asks for a password, and role= needs a login; add "
                                 "password= to the check");
    } else if (method == AUTH_PASSWORD) {
        send_string(dialogue, "p", conf->password);
    } else if (method == AUTH_MD5) {
        send_md5(dialogue, body);
    } else if (method == AUTH_SASL && offers_scram(body)) {
        start_scram(dialogue);
    } else {
        dialogue_abort(dialogue, "the server asks for an unsupported kind of login; use "
                                 "scram-sha-256, md5, password or trust in pg_hba.conf");
    }
}

// This and the next two functions return whether the message is one that may come now.
static bool read_authentication(struct dialogue *dialogue, struct bytes body)
{
    if (body.length < 4)
        return false;
    enum state state = (enum state)dialogue->state;
    uint32_t method = message_take_big_endian(&body, 4);
    if (method == AUTH_OK && (state == AWAITS_METHOD || state == AWAITS_LOGIN)) {
        dialogue->state = AWAITS_READY;
    } else if (state == AWAITS_METHOD) {
        authenticate(dialogue, method, body);
    } else if (method == AUTH_SASL_CONTINUE && state == AWAITS_SCRAM_CHALLENGE) {
        answer_scram(dialogue, body);
    } else if (method == AUTH_SASL_FINAL && state == AWAITS_SCRAM_SIGNATURE) {
        if (!scram_verify(&dialogue->scram, body))
            dialogue_abort(dialogue, "the server's SCRAM signature is wrong");
        dialogue->state = AWAITS_LOGIN;
    } else {
        return false;
    }
    return true;
}

static bool read_ready(struct dialogue *dialogue)
{
    if (dialogue->state == AWAITS_READY && dialogue->conf->role != CHECK_ROLE_ANY) {
        send_string(dialogue, "Q", "SELECT pg_catalog.pg_is_in_recovery()");
        dialogue->state = AWAITS_ROLE;
        dialogue->awaited = "the server's role";
        return true;
    }
    if (dialogue->state != AWAITS_READY && dialogue->state != AWAITS_QUERY_END)
        return false;
    dialogue_decide(dialogue, DIALOGUE_PASSED, "logged in");
    leave(dialogue);
    return true;
}

static bool read_row(struct dialogue *dialogue, struct bytes body)
{
    message_take(&body, 2 + 4); // the number of columns, and the first one's length
    if (dialogue->state != AWAITS_ROLE || !(message_is(body, "t") || message_is(body, "f")))
        return false;
    dialogue_decide_role(dialogue, message_is(body, "f"));
    dialogue->state = AWAITS_QUERY_END;
    return true;
}

static void read_error(struct dialogue *dialogue, struct bytes body)
{
    struct bytes text = string_bytes("");
    enum dialogue_verdict verdict = DIALOGUE_FAILED;
    while (body.length) {
        struct bytes field = message_take_until(&body, '\0');
        if (message_is(field, "C" TOO_MANY_CONNECTIONS))
            verdict = DIALOGUE_BUSY;
        if (message_is(message_take(&field, 1), "M"))
            text = field;
    }
    dialogue_decide_quoting(dialogue, verdict, "error", text);
    if (dialogue->state >= AWAITS_ROLE)
        leave(dialogue);
    else
        dialogue->next = DIALOGUE_CLOSE;
}

static bool read_body(struct dialogue *dialogue, char type, struct bytes body)
{
    switch (type) {
    case 'R':
        return read_authentication(dialogue, body);
    case 'Z':
        return read_ready(dialogue);
    case 'D':
        return read_row(dialogue, body);
    case 'E':
        read_error(dialogue, body);
        return true;
    case 'N': // a notice
        return true;
    default: // parameters, the cancel key, and a result's start and end
        return dialogue->state >= AWAITS_READY;
    }
}

static size_t read_message(struct dialogue *dialogue, struct bytes input)
{
    if (input.length < HEADER_SIZE)
        return 0;
    struct bytes rest = input;
    char type = *message_take(&rest, 1).data;
    size_t length = message_take_big_endian(&rest, 4);
    bool is_valid = length >= 4 && length <= MAX_MESSAGE;
    if (is_valid && rest.length < length - 4)
        return 0;
    if (!is_valid || !read_body(dialogue, type, message_take(&rest, length - 4)))
        dialogue_abort_unexpected(dialogue, "PostgreSQL", input);
    return input.length - rest.length;
}

const struct dialogue_ops postgres_dialogue_ops = {.start = start, .read = read_message};
