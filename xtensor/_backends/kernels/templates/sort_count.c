// How often each digit, from bit `low` of the keys on, occurs in each tile.
#ifdef __OPENCL_VERSION__
#define atomicAdd atomic_add
#endif
$BEGIN
    SHARED int found[DIGITS];
    FIND_TILE
    if (me < DIGITS) found[me] = 0;
    $U own[OWN];
    EACH_OWN own[k] = given[LESSER(me + k * GROUP_SIZE, filled - 1)];
    LOCAL_BARRIER;
    EACH_OWN if (me + k * GROUP_SIZE < filled) atomicAdd(&found[KEY(own[k]) >> low & (DIGITS - 1)], 1);
    LOCAL_BARRIER;
    if (me < DIGITS) counts[(i64)GROUP_ID * DIGITS + me] = found[me];
$END
