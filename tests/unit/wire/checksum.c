#include "unit.h"

#include <arpa/inet.h>
#include <string.h>

#include "wire/capture/checksum.h"

static uint16_t plain_checksum(const uint8_t *bytes, size_t length)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < length; i++) {
        sum += (uint32_t)bytes[i] << (i % 2 ? 0 : 8);
        sum = (sum & 0xffff) + (sum >> 16);
    }
    return (uint16_t)~sum;
}

static void check(const uint8_t *bytes, size_t length)
{
    size_t cut = length / 4 * 2;
    uint64_t sum = checksum_add(checksum_add(0, bytes, cut), bytes + cut, length - cut);
    assert_int_equal(ntohs(checksum_finish(sum)), plain_checksum(bytes, length));
}

UNIT_TEST(agrees_with_the_definition_at_any_length_and_alignment)
{
    uint8_t bytes[300];
    unsigned seed = 1;
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (uint8_t)rand_r(&seed);
    for (size_t start = 0; start < 16; start++) {
        for (size_t length = 0; start + length <= sizeof(bytes); length++)
            check(bytes + start, length);
    }
}

UNIT_TEST(loses_no_carry_in_the_longest_packet)
{
    static uint8_t bytes[64 * KIB];
    memset(bytes, 0xff, sizeof(bytes));
    bytes[7] = 0x12;
    assert_int_equal(ntohs(checksum_finish(checksum_add(0, bytes, sizeof(bytes)))),
                     plain_checksum(bytes, sizeof(bytes)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_the_definition_at_any_length_and_alignment),
        cmocka_unit_test(loses_no_carry_in_the_longest_packet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
