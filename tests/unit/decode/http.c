#include "script.h"

#define REQUEST(start) start " HTTP/1.1\r\nAuthorization: hunter2\r\n"
#define STATUS(code) "HTTP/1.1 " #code " Why\r\n"
#define LENGTH(count) "Content-Length: " #count "\r\n\r\n"
#define CHUNKS "transfer-encoding: gzip, Chunked\r\n\r\n"

UNIT_TEST(every_kind_of_body_ends_where_it_should)
{
    expect_requests(APP_HTTP,
                    PACKETS(">" REQUEST("HEAD /a") "\r\n" REQUEST("PUT /b") LENGTH(2) "ab\r\n",
                            ">" REQUEST("PUT /c") CHUNKS "A;x=y\r\n0123456789\r\n0\r\nX: y\r\n\r\n",
                            ">" REQUEST("GET /d") "\r\n" REQUEST("GET /e") "\r\n",
                            "<" STATUS(200) LENGTH(9) STATUS(103) "\r\n" STATUS(204) "\r\n",
                            "<" STATUS(503) CHUNKS "1\r\nx\r\n0\r\n\r\n" STATUS(304) LENGTH(9),
                            "<" STATUS(404) "\r\n" STATUS(200)),
                    "HEAD /a [HEAD /a] ok 200\nPUT /b [PUT /b] ok 204\nPUT /c [PUT /c] failed 503\n"
                    "GET /d [GET /d] ok 304\nGET /e [GET /e] failed 404\n");
}

UNIT_TEST(a_client_that_asks_first_may_keep_its_body)
{
    const char *asking = ">" REQUEST("PUT /a") "Expect: 100-continue\r\n" LENGTH(2);
    expect_recognised(
        true,
        PACKETS(asking, "<" STATUS(100) "\r\n", ">ab", "<" STATUS(201) LENGTH(0), asking,
                "<" STATUS(417) LENGTH(0), ">" REQUEST("GET /b") "\r\n", "<" STATUS(200) LENGTH(0)),
        "PUT /a [PUT /a] ok 201\nPUT /a [PUT /a] failed 417\nGET /b [GET /b] ok 200\n");
}

UNIT_TEST(a_head_can_be_refused_before_it_ends)
{
    expect_recognised(true, PACKETS(">" REQUEST("GET /a"), "<" STATUS(431) LENGTH(0)),
                      "GET /a [GET /a] failed 431\n");
}

UNIT_TEST(other_protocols_end_the_decoding)
{
    assert_int_equal(
        expect_requests(APP_HTTP, PACKETS(">" REQUEST("GET /a") "\r\n", "<" STATUS(101) "\r\nx\n"),
                        "GET /a [GET /a] ok 101\n"),
        OPAQUE_SWITCHED);
    assert_int_equal(
        expect_requests(APP_HTTP,
                        PACKETS(">" REQUEST("CONNECT h:1") "\r\n", "<" STATUS(200) "\r\n"),
                        "CONNECT h:1 [CONNECT *] ok 200\n"),
        OPAQUE_SWITCHED);
    assert_int_equal(
        expect_recognised(true, PACKETS(">PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), "").opaque,
        OPAQUE_SWITCHED);
}

UNIT_TEST(targets_lose_their_credentials_and_shapes_their_literals)
{
    const char *const cases[][3] = {
        {"/v1/users/alice/cart/7?page=2&x", "/v1/users/alice/cart/7?page=2&x",
         "/v1/users/*/cart/*?page=*&*"},
        {"/user/alice/cart", "/user/alice/cart", "/user/*/cart"},
        {"/?api_key=a;b&n=1&X-Amz-Signature=c", "/?api_key=(hidden)&n=1&X-Amz-Signature=(hidden)",
         "/?api_key=*&n=*&*"},
        {"/a;jsessionid=1?n=1;pwd=2", "/a;jsessionid=(hidden)?n=1;pwd=(hidden)", "/*?n=*"},
        {"/?to=/b%3Ftoken%3D1&%70wd=2", "/?to=(hidden)&%70wd=(hidden)", "/?to=*&*"},
        {"http://me:a/b@h/deadbeef#token=1", "http://(hidden)@h/deadbeef#token=(hidden)", "/*"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
        AUTO_TEXT struct text packet = {0}, expected = {0};
        text_printf(&packet, ">" REQUEST("GET %s") "\r\n", cases[i][0]);
        text_printf(&expected, "GET %s [GET %s] unanswered\n", cases[i][1], cases[i][2]);
        expect_requests(APP_HTTP, PACKETS(packet.data), expected.data);
    }
}

UNIT_TEST(a_gap_in_a_body_loses_nothing)
{
    expect_requests(APP_HTTP,
                    PACKETS(">" REQUEST("PUT /a") LENGTH(4) "a", "}bcd",
                            "<" STATUS(200) CHUNKS "3\r\n", "{ab", "<c\r\n0\r\n\r\n"),
                    "PUT /a [PUT /a] ok 200\n");
}

UNIT_TEST(a_join_may_miss_that_the_request_was_head)
{
    const char *get = ">" REQUEST("GET /a") "\r\n", *answer = "<" STATUS(200) LENGTH(0);
    expect_recognised(
        false, PACKETS("<" STATUS(200) LENGTH(999), get, answer, get, answer, get, answer),
        "GET /a [GET /a] unpaired\nGET /a [GET /a] unpaired\nGET /a [GET /a] ok 200\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_body_ends_where_it_should),
        cmocka_unit_test(a_client_that_asks_first_may_keep_its_body),
        cmocka_unit_test(a_head_can_be_refused_before_it_ends),
        cmocka_unit_test(other_protocols_end_the_decoding),
        cmocka_unit_test(targets_lose_their_credentials_and_shapes_their_literals),
        cmocka_unit_test(a_gap_in_a_body_loses_nothing),
        cmocka_unit_test(a_join_may_miss_that_the_request_was_head),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
