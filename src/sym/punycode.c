#include "sym/punycode.h"

#include <string.h>

// The parameters of the RFC's section 5.
enum { BASE = 36, T_MIN = 1, T_MAX = 26, SKEW = 38, DAMP = 700, FIRST_BIAS = 72, FIRST_CODE = 128 };

static int digit_of(char c)
{
    if (c >= 'a' && c <= 'z')
        return c - 'a';
    return c >= '0' && c <= '9' ? c - '0' + 26 : -1;
}

// A number ends at the first digit that is below the threshold of its place.
static bool take_delta(const char **next, const char *end, int bias, uint64_t *delta)
{
    *delta = 0;
    uint64_t weight = 1;
    for (int place = BASE; *next < end && weight <= UINT32_MAX; place += BASE) {
        int digit = digit_of(*(*next)++), threshold = place - bias;
        if (digit < 0)
            return false;
        threshold = threshold < T_MIN ? T_MIN : threshold > T_MAX ? T_MAX : threshold;
        *delta += (uint64_t)digit * weight;
        if (digit < threshold)
            return true;
        weight *= (uint64_t)(BASE - threshold);
    }
    return false;
}

static int adapted_bias(uint64_t delta, size_t count, bool is_first)
{
    delta /= is_first ? DAMP : 2;
    delta += delta / count;
    int bias = 0;
    for (; delta > (BASE - T_MIN) * T_MAX / 2; bias += BASE)
        delta /= BASE - T_MIN;
    return bias + (int)((BASE - T_MIN + 1) * delta / (delta + SKEW));
}

bool pb_decode_punycode(const char *text, size_t size, struct pb_unicode *decoded)
{
    const char *end = text + size, *delimiter = memrchr(text, '_', size);
    size_t ascii_count = delimiter ? (size_t)(delimiter - text) : 0;
    decoded->count = 0;
    if (size == 0 || ascii_count > PB_LONGEST_UNICODE)
        return false;
    for (; decoded->count < ascii_count; decoded->count++)
        decoded->codes[decoded->count] = (uint8_t)text[decoded->count];

    // Each delta moves on through the positions, and to the next code each time that it wraps.
    uint64_t code = FIRST_CODE, position = 0, delta;
    int bias = FIRST_BIAS;
    for (const char *next = delimiter ? delimiter + 1 : text; next < end; position++) {
        size_t count = decoded->count + 1;
        if (count > PB_LONGEST_UNICODE || !take_delta(&next, end, bias, &delta))
            return false;
        bias = adapted_bias(delta, count, decoded->count == ascii_count);
        code += (position + delta) / count;
        position = (position + delta) % count;
        if (!pb_is_unicode(code))
            return false;
        uint32_t *slot = decoded->codes + position;
        memmove(slot + 1, slot, (decoded->count - position) * sizeof *slot);
        *slot = (uint32_t)code;
        decoded->count = count;
    }
    return true;
}
