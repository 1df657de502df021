#define IS_ZERO(a) (RE(a) == 0 && IM(a) == 0)
#define OVER_REAL(a, r) MAKE(RE(a) / (r), IM(a) / (r))
#define LARGER_PART(a) (fabs(IM(a)) > fabs(RE(a)) || IM(a) != IM(a) ? fabs(IM(a)) : fabs(RE(a)))

// A team of `lanes` neighbouring threads, a power of two, works on each of `count` matrices.
// Threads beyond the last team touch no matrix, but have to reach every barrier.
#define JOIN_TEAM \
    const int me = LOCAL_ID, lane = me % (int)lanes, leader = me - lane; \
    const int is_active = THREAD_ID / lanes < count; \
    const i64 matrix = is_active ? THREAD_ID / lanes : 0;

// Combines the team's cells of local arrays into the leader's; STEP folds `other` into `me`.
#define TEAM_REDUCE(STEP) \
    LOCAL_BARRIER; \
    for (int gap = lanes / 2; gap > 0; gap /= 2) { \
        const int other = me + gap; \
        if (lane < gap) { STEP } \
        LOCAL_BARRIER; \
    }
