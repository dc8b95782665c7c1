// Checks that the verdict on a PostgreSQL client's first message does not depend on how it arrives.
#include "spliced/wire/postgres_opening.h"

#include "fuzz.h"

#define LONGEST_CANCEL 268

void fuzz_prepare(void)
{
}

static bool is_request(enum postgres_opening opening)
{
    return opening == OPENING_SSL_REQUEST || opening == OPENING_GSS_REQUEST ||
           opening == OPENING_CANCEL_REQUEST;
}

void fuzz_one(struct bytes input)
{
    enum postgres_opening before = OPENING_INCOMPLETE;
    for (size_t length = 0; length <= MIN(input.length, (size_t)2 * LONGEST_CANCEL); length++) {
        AUTO_FREE char *copy = exact_copy(input.data, length);
        struct bytes start = {copy, length};
        enum postgres_opening now = postgres_opening_read(start);
        if (before != OPENING_INCOMPLETE)
            require(now == (is_request(before) ? OPENING_MALFORMED : before));
        require(now != OPENING_INCOMPLETE || length < LONGEST_CANCEL);
        require((now == OPENING_SSL_REQUEST) == bytes_are_equal(start, POSTGRES_SSL_REQUEST));
        if (is_request(now))
            require(!copy[0] && !copy[1] &&
                    (uint8_t)copy[2] * (size_t)256 + (uint8_t)copy[3] == length);
        before = now;
    }
}
