// `check mysql`, for MySQL and MariaDB. It logs in, reads read_only if role= is set, and sends
// COM_QUIT. These servers block an address after many unfinished logins, but not after refused
// ones. So a login that cannot succeed is still carried on until the server refuses it.
#include "upstream/health/protocol/dialogue.h"

#include <stdio.h>

#include "upstream/health/protocol/message.h"

#define PROTOCOL_VERSION 10
#define HEADER_SIZE 4
#define MAX_PACKET 30000
#define UTF8_GENERAL_CI 33
#define NATIVE_PLUGIN "mysql_native_password"
#define SHA2_PLUGIN "caching_sha2_password"
#define SIGNATURE_SIZE 64 // of the answer that MariaDB's ed25519 plugin expects

enum capability {
    CLIENT_LONG_PASSWORD = 0x1,
    CLIENT_PROTOCOL_41 = 0x200,
    CLIENT_SSL = 0x800,
    CLIENT_SECURE_CONNECTION = 0x8000,
    CLIENT_PLUGIN_AUTH = 0x80000,
};

enum packet_type {
    PACKET_OK = 0x00,
    PACKET_MORE_DATA = 0x01,
    PACKET_EOF = 0xfe, // during the login, it switches to another plugin
    PACKET_ERROR = 0xff,
};

enum error_code {
    ER_CON_COUNT_ERROR = 1040,
    ER_TOO_MANY_USER_CONNECTIONS = 1203,
};

enum state {
    AWAITS_GREETING,
    AWAITS_LOGIN,
    AWAITS_PUBLIC_KEY,
    AWAITS_COLUMNS_END,
    AWAITS_ROLE,
    AWAITS_ROWS_END,
};

static void add_number(struct text *out, size_t number, size_t size)
{
    for (size_t i = 0; i < size; i++, number >>= 8)
        text_add_bytes(out, &(uint8_t){(uint8_t)number}, 1);
}

static void send_packet(struct dialogue *dialogue, struct bytes body)
{
    add_number(&dialogue->output, body.length, 3);
    add_number(&dialogue->output, dialogue->mysql.sequence++, 1);
    text_add_bytes(&dialogue->output, body.data, body.length);
}

static void send_text(struct dialogue *dialogue, const struct text *body)
{
    send_packet(dialogue, text_bytes(body));
    dialogue->output.failed |= body->failed;
}

static void send_command(struct dialogue *dialogue, const char *command)
{
    dialogue->mysql.sequence = 0;
    send_packet(dialogue, string_bytes(command));
}

static void leave(struct dialogue *dialogue)
{
    send_command(dialogue, "\x01"); // COM_QUIT
    dialogue->next = DIALOGUE_AWAIT_CLOSE;
}

static void start(struct dialogue *dialogue)
{
    dialogue->awaited = "the server's greeting";
}

// A login that only serves to be refused gives no credentials away.
static struct bytes credential(const struct dialogue *dialogue, const char *value)
{
    return string_bytes(dialogue->verdict == DIALOGUE_UNDECIDED ? value : NULL);
}

// Both plugins mask the password's digest with a digest of that digest and the challenge.
static void add_scramble(struct dialogue *dialogue, struct text *out)
{
    struct bytes password = credential(dialogue, dialogue->conf->password);
    if (password.length == 0)
        return;
    bool uses_sha2 = dialogue->mysql.uses_sha2;
    enum login_digest kind = uses_sha2 ? LOGIN_SHA256 : LOGIN_SHA1;
    size_t size = uses_sha2 ? SHA256_SIZE : SHA1_SIZE;
    char once[SHA256_SIZE];
    char twice[SHA256_SIZE];
    char mask[SHA256_SIZE];
    struct bytes stored = {twice, size};
    struct bytes challenge = {dialogue->mysql.challenge, sizeof(dialogue->mysql.challenge)};
    if (!login_digest(kind, password, (struct bytes){0}, once) ||
        !login_digest(kind, (struct bytes){once, size}, (struct bytes){0}, twice) ||
        !login_digest(kind, uses_sha2 ? stored : challenge, uses_sha2 ? challenge : stored, mask)) {
        dialogue_decide(dialogue, DIALOGUE_FAILED, "OpenSSL cannot hash the password");
        return;
    }
    for (size_t i = 0; i < size; i++)
        add_number(out, (uint8_t)(once[i] ^ mask[i]), 1);
}

// On its own, this start of the login packet is the SSLRequest.
static void add_capabilities(struct text *out, bool uses_tls)
{
    unsigned always =
        CLIENT_LONG_PASSWORD | CLIENT_PROTOCOL_41 | CLIENT_SECURE_CONNECTION | CLIENT_PLUGIN_AUTH;
    add_number(out, always | (uses_tls ? CLIENT_SSL : 0), 4);
    add_number(out, MAX_PACKET, 4);
    add_number(out, UTF8_GENERAL_CI, 1);
    add_number(out, 0, 23);
}

static void send_login(struct dialogue *dialogue)
{
    AUTO_TEXT struct text scramble = {0};
    AUTO_TEXT struct text body = {0};
    add_scramble(dialogue, &scramble);
    add_capabilities(&body, dialogue->wants_tls);
    struct bytes user = credential(dialogue, dialogue->conf->user);
    text_add_bytes(&body, user.data, user.length + 1);
    add_number(&body, scramble.length, 1);
    text_add_bytes(&body, text_string(&scramble), scramble.length);
    text_add(&body, dialogue->mysql.uses_sha2 ? SHA2_PLUGIN : NATIVE_PLUGIN);
    add_number(&body, 0, 1);
    body.failed |= scramble.failed;
    send_text(dialogue, &body);
}

// The read_ functions return whether the packet is one that may come now.
static bool read_greeting(struct dialogue *dialogue, struct bytes body)
{
    uint32_t version = message_take_little_endian(&body, 1);
    message_take_until(&body, '\0'); // the server's version
    message_take(&body, 4);          // the connection's id
    struct bytes first = message_take(&body, 8);
    message_take(&body, 1);
    uint32_t capabilities = message_take_little_endian(&body, 2);
    message_take(&body, 1 + 2 + 2 + 1 + 10); // from the character set to the reserved bytes
    struct bytes second = message_take(&body, 12);
    message_take_until(&body, '\0');
    if (version != PROTOCOL_VERSION || second.length < 12 || !(capabilities & CLIENT_PROTOCOL_41))
        return false;
    memcpy(dialogue->mysql.challenge, first.data, first.length);
    memcpy(dialogue->mysql.challenge + first.length, second.data, second.length);
    dialogue->mysql.uses_sha2 = message_is(message_take_until(&body, '\0'), SHA2_PLUGIN);
    dialogue->state = AWAITS_LOGIN;
    dialogue->awaited = "the answer to the login";
    if (dialogue->wants_tls && !(capabilities & CLIENT_SSL)) {
        dialogue_decide(dialogue, DIALOGUE_FAILED, "the server does not offer TLS");
        dialogue->wants_tls = false;
    }
    if (!dialogue->wants_tls) {
        send_login(dialogue);
        return true;
    }
    AUTO_TEXT struct text request = {0};
    add_capabilities(&request, true);
    send_text(dialogue, &request);
    dialogue->next = DIALOGUE_START_TLS;
    return true;
}

static bool read_plugin_switch(struct dialogue *dialogue, struct bytes body)
{
    struct bytes plugin = message_take_until(&body, '\0');
    AUTO_TEXT struct text answer = {0};
    dialogue->mysql.uses_sha2 = message_is(plugin, SHA2_PLUGIN);
    if (dialogue->mysql.uses_sha2 || message_is(plugin, NATIVE_PLUGIN)) {
        if (body.length < sizeof(dialogue->mysql.challenge))
            return false;
        memcpy(dialogue->mysql.challenge, body.data, sizeof(dialogue->mysql.challenge));
        add_scramble(dialogue, &answer);
    } else {
        dialogue_decide_quoting(dialogue, DIALOGUE_FAILED,
                                "the user needs " NATIVE_PLUGIN " or " SHA2_PLUGIN
                                ", but the server asks for another plugin",
                                plugin);
        add_number(&answer, 0, SIGNATURE_SIZE);
    }
    send_text(dialogue, &answer);
    return true;
}

// caching_sha2_password either knows the scramble (3), or needs the password itself (4).
static bool read_cache_result(struct dialogue *dialogue, struct bytes body)
{
    struct bytes password = credential(dialogue, dialogue->conf->password);
    if (!message_is(body, "\x04"))
        return message_is(body, "\x03");
    if (dialogue->is_private || password.length == 0) {
        send_packet(dialogue, (struct bytes){password.data, password.length + 1});
    } else {
        send_packet(dialogue, string_bytes("\x02"));
        dialogue->state = AWAITS_PUBLIC_KEY;
    }
    return true;
}

static void send_encrypted_password(struct dialogue *dialogue, struct bytes public_key)
{
    const char *password = dialogue->conf->password;
    const char *challenge = dialogue->mysql.challenge;
    AUTO_TEXT struct text masked = {0};
    AUTO_TEXT struct text encrypted = {0};
    for (size_t i = 0, length = strlen(password); i <= length; i++)
        add_number(&masked,
                   (uint8_t)(password[i] ^ challenge[i % sizeof(dialogue->mysql.challenge)]), 1);
    if (!login_encrypt(public_key, text_bytes(&masked), &encrypted))
        dialogue_decide(dialogue, DIALOGUE_FAILED,
                        "cannot encrypt the password with the server's public key; add tls= to "
                        "the check");
    encrypted.failed |= masked.failed;
    send_text(dialogue, &encrypted);
    dialogue->state = AWAITS_LOGIN;
}

static bool read_login_result(struct dialogue *dialogue, uint32_t type, struct bytes body)
{
    if (type == PACKET_EOF)
        return read_plugin_switch(dialogue, body);
    if (type == PACKET_MORE_DATA)
        return dialogue->mysql.uses_sha2 && read_cache_result(dialogue, body);
    if (type != PACKET_OK)
        return false;
    if (dialogue->conf->role == CHECK_ROLE_ANY) {
        dialogue_decide(dialogue, DIALOGUE_PASSED, "logged in");
        leave(dialogue);
    } else {
        send_command(dialogue, "\x03SELECT @@global.read_only"); // COM_QUERY
        dialogue->state = AWAITS_COLUMNS_END;
        dialogue->awaited = "the server's role";
    }
    return true;
}

static void decide_on_error(struct dialogue *dialogue, struct bytes body)
{
    uint32_t code = message_take_little_endian(&body, 2);
    if (message_starts_with(body, "#"))
        message_take(&body, 6); // the SQLSTATE
    char label[32];
    snprintf(label, sizeof(label), "error %u", code);
    bool is_full = code == ER_CON_COUNT_ERROR || code == ER_TOO_MANY_USER_CONNECTIONS;
    dialogue_decide_quoting(dialogue, is_full ? DIALOGUE_BUSY : DIALOGUE_FAILED, label, body);
    if (dialogue->state >= AWAITS_COLUMNS_END)
        leave(dialogue);
    else
        dialogue->next = DIALOGUE_CLOSE;
}

static bool read_body(struct dialogue *dialogue, struct bytes body)
{
    struct bytes rest = body;
    uint32_t type = message_take_little_endian(&rest, 1);
    if (type == PACKET_ERROR) {
        decide_on_error(dialogue, rest);
        return true;
    }
    switch ((enum state)dialogue->state) {
    case AWAITS_GREETING:
        return read_greeting(dialogue, body);
    case AWAITS_LOGIN:
        return read_login_result(dialogue, type, rest);
    case AWAITS_PUBLIC_KEY:
        if (type == PACKET_MORE_DATA)
            send_encrypted_password(dialogue, rest);
        return type == PACKET_MORE_DATA;
    case AWAITS_COLUMNS_END:
        if (type == PACKET_EOF)
            dialogue->state = AWAITS_ROLE;
        return type != PACKET_OK;
    case AWAITS_ROLE:
        // A row starts with its value's length. From MariaDB 12 on, the value is a word.
        if (type == 0 || type != rest.length)
            return false;
        dialogue_decide_role(dialogue, message_is(rest, "0") || message_is(rest, "OFF"));
        dialogue->state = AWAITS_ROWS_END;
        return true;
    case AWAITS_ROWS_END:
        leave(dialogue);
        return true;
    }
    return false;
}

static size_t read_packet(struct dialogue *dialogue, struct bytes input)
{
    if (input.length < HEADER_SIZE)
        return 0;
    struct bytes rest = input;
    size_t length = message_take_little_endian(&rest, 3);
    uint32_t sequence = message_take_little_endian(&rest, 1);
    bool is_valid = length > 0 && length <= MAX_PACKET;
    if (is_valid && rest.length < length)
        return 0;
    dialogue->mysql.sequence = (uint8_t)(sequence + 1);
    if (!is_valid || !read_body(dialogue, message_take(&rest, length)))
        dialogue_abort_unexpected(dialogue, "MySQL", input);
    return input.length - rest.length;
}

const struct dialogue_ops mysql_dialogue_ops = {start, read_packet, send_login};
