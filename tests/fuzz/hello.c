// Checks that a ClientHello parses the same when it is whole, in pieces, or split into different
// TLS records, and that OpenSSL finds the same names in it.
#include "spliced/wire/hello.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "fuzz.h"
#include "spliced/wire/server_name.h"

#define AUTO_HELLO __attribute__((cleanup(hello_free)))

static SSL_CTX *context;

static void require_same(const struct hello *one, const struct hello *other)
{
    require(one->protocol == other->protocol);
    require(bytes_are_equal(one->server_name, other->server_name));
    require(bytes_are_equal(one->alpn_list, other->alpn_list));
}

// Each call gets the input at a new address, as happens when a buffer grows.
static void read_in_pieces(struct bytes input, const struct hello *whole, enum hello_progress end)
{
    AUTO_HELLO struct hello hello = {0};
    enum hello_progress progress = hello_read(&hello, (struct bytes){0});
    // The parser does not wait on an unknown HTTP method, so the first piece must reach the target.
    const char *space = input.length ? memchr(input.data, ' ', input.length) : NULL;
    bool may_be_http = space && (whole->protocol == PROTOCOL_HTTP || end == HELLO_UNDECIDED);
    for (size_t cut = may_be_http ? MIN((size_t)(space + 1 - input.data), input.length - 1) : 0;
         cut < input.length && (progress == HELLO_UNDECIDED || progress == HELLO_PARTIAL);) {
        cut = next_cut(input, cut);
        AUTO_FREE char *start = exact_copy(input.data, cut);
        progress = hello_read(&hello, (struct bytes){start, cut});
    }
    require(progress == end);
    require_same(&hello, whole);
}

static void read_in_other_records(const struct hello *whole)
{
    struct bytes message = bytes_of(&whole->message);
    AUTO_TEXT struct text records = {0};
    for (size_t at = 0; at < message.length;) {
        size_t length = MIN(next_cut(message, at) - at, 16 * KIB);
        text_add_bytes(&records, (uint8_t[]){22, 3, 1, (uint8_t)(length >> 8), (uint8_t)length}, 5);
        text_add_bytes(&records, message.data + at, length);
        at += length;
    }
    AUTO_HELLO struct hello hello = {0};
    require(hello_read(&hello, bytes_of(&records)) == HELLO_KNOWN);
    require_same(&hello, whole);
}

static struct bytes extension_of(SSL *session, unsigned type)
{
    const unsigned char *data = NULL;
    size_t length = 0;
    SSL_client_hello_get0_ext(session, type, &data, &length);
    return (struct bytes){(const char *)data, length};
}

// A client must not be routed by one name and then be served by another.
static int on_client_hello(SSL *session, UNUSED int *alert, UNUSED void *argument)
{
    const struct hello *ours = SSL_get_app_data(session);
    struct bytes names = extension_of(session, TLSEXT_TYPE_server_name);
    require(bytes_are_equal(ours->server_name, hello_parse_server_name(names)));
    struct bytes list = extension_of(session, TLSEXT_TYPE_application_layer_protocol_negotiation);
    if (list.length >= 2 &&
        (size_t)((uint8_t)list.data[0] << 8 | (uint8_t)list.data[1]) == list.length - 2)
        require(bytes_are_equal(ours->alpn_list, (struct bytes){list.data + 2, list.length - 2}));
    return SSL_CLIENT_HELLO_ERROR;
}

static void read_with_openssl(struct bytes input, struct hello *ours)
{
    SSL *session = SSL_new(context);
    require(session);
    SSL_set_app_data(session, ours);
    SSL_set_bio(session, BIO_new_mem_buf(input.data, (int)input.length), BIO_new(BIO_s_null()));
    SSL_accept(session);
    SSL_free(session);
    ERR_clear_error();
}

static void check_name(struct bytes sent)
{
    struct server_name_text name = server_name_normalize(sent);
    size_t length = strlen(name.text);
    require(strspn(name.text, "abcdefghijklmnopqrstuvwxyz0123456789-_.") == length);
    require(strcmp(server_name_normalize((struct bytes){name.text, length}).text, name.text) == 0);
    for (struct server_name_text pattern = name; server_name_widen(&pattern);)
        require(server_name_matches(pattern.text, name.text));
}

void fuzz_prepare(void)
{
    context = SSL_CTX_new(TLS_server_method());
    require(context);
    SSL_CTX_set_client_hello_cb(context, on_client_hello, NULL);
}

void fuzz_one(struct bytes input)
{
    AUTO_HELLO struct hello hello = {0};
    enum hello_progress progress = hello_read(&hello, input);
    require(progress != HELLO_NO_MEMORY);
    read_in_pieces(input, &hello, progress);
    if (progress != HELLO_KNOWN || hello.protocol != PROTOCOL_TLS) {
        require(hello.server_name.length == 0 && hello.alpn_list.length == 0);
        return;
    }
    require(bytes_lie_within(hello.server_name, bytes_of(&hello.message)));
    require(bytes_lie_within(hello.alpn_list, bytes_of(&hello.message)));
    struct bytes rest = hello.alpn_list;
    for (struct bytes protocol; (protocol = alpn_list_next(&rest)).length;)
        require(bytes_lie_within(protocol, hello.alpn_list));
    check_name(hello.server_name);
    read_in_other_records(&hello);
    read_with_openssl(input, &hello);
}
