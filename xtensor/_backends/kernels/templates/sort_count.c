// How often each digit, from bit `low` of the keys on, occurs in each tile. If it SIFTS, that is
// counted for each of a row's WAYS `prefixes`, among the keys whose higher digits are those.
#ifdef __OPENCL_VERSION__
#define atomicAdd atomic_add
#endif
#define EACH_COUNT for (int n = me; n < $WAYS * DIGITS; n += GROUP_SIZE)
$BEGIN
    SHARED int found[$WAYS * DIGITS];
    FIND_TILE
    EACH_COUNT found[n] = 0;
    $U own[OWN];
    EACH_OWN own[k] = given[LESSER(me + k * GROUP_SIZE, filled - 1)];
    EACH_OWN own[k] = KEY(own[k]) >> low;
    LOCAL_BARRIER;
    for (int way = 0; way < $WAYS; way++) {
#if $SIFTS
        const $U prefix = prefixes[row * $WAYS + way];
        EACH_OWN if (own[k] / DIGITS == prefix)
#else
        EACH_OWN
#endif
            if (me + k * GROUP_SIZE < filled) atomicAdd(&found[way * DIGITS + (own[k] & (DIGITS - 1))], 1);
    }
    LOCAL_BARRIER;
    EACH_COUNT counts[(i64)GROUP_ID * $WAYS * DIGITS + n] = found[n];
$END
