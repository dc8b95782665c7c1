// Pairs answers with requests, for protocols whose answers come in order and carry no id.
//
// After a join or a gap, an unknown number of requests may wait for their answers. Requests are
// then reported as unpaired until the client has taken some balanced turns in a row. In a balanced
// turn it sends requests, gets exactly as many answers, and only then sends again. A turn counts
// twice if a pause follows it, in which any older answer would most likely have come.
//
// A client that sends one request for each answer, with others always on their way, looks the same.
// So one that was ever seen to send between answers needs more turns, and a turn counts only if it
// differs from the one before it or a pause follows.
#pragma once

#include "decode/protocol.h"

struct turn {
    uint64_t requests, answers;
    bool overlaps, is_spoiled;
};

struct pairing {
    struct exchange *exchange;
    unsigned turns_needed;
    unsigned turns_left;  // 0 when pairing is sure
    size_t sure_requests; // the oldest open ones, sent before some of the client's bytes were lost
    bool client_overlaps;
    struct turn turn;
    uint64_t last_turn_requests;
    nanoseconds last_answer_at;
};

struct pairing pairing_start(struct exchange *exchange, bool has_start, unsigned turns_needed);

// `is_mid_answer` says that the server has sent only part of a message.
void pairing_open(struct pairing *pairing, struct open_request *open, nanoseconds time,
                  bool is_mid_answer);

// Whether the next answer surely belongs to the oldest open request.
bool pairing_is_sure(const struct pairing *pairing);

// Reports the oldest open request, if there is one.
void pairing_answer(struct pairing *pairing, enum request_result result, nanoseconds time);

// Some of this sender's messages may have been missed.
void pairing_lose(struct pairing *pairing, enum side sender);

// Reports the open requests as unpaired, if their answers may have passed.
void pairing_end(struct pairing *pairing);
