#define IS_ZERO(a) (RE(a) == 0 && IM(a) == 0)
#define OVER_REAL(a, r) MAKE(RE(a) / (r), IM(a) / (r))
#define TIMES_REAL(a, r) MAKE(RE(a) * (r), IM(a) * (r))
#define SHIFTED(a, by) MAKE(ldexp(RE(a), by), ldexp(IM(a), by))
// Element (i, j) of u w^H + w u^H, which rounds as element (j, i) does.
#define RANK_TWO(u_i, w_i, u_j, w_j) PLUS(TIMES(u_i, CONJUGATE_IF(1, w_j)), TIMES(w_i, CONJUGATE_IF(1, u_j)))
#define EPSILON (sizeof($R) == 4 ? 1.1920928955078125e-7$F : 2.220446049250313e-16$F)
// A square that counts for nothing beside 1, but is far from underflow.
#define NEGLIGIBLE (EPSILON * EPSILON * EPSILON * EPSILON)
#define LARGER_PART(a) (fabs(IM(a)) > fabs(RE(a)) || IM(a) != IM(a) ? fabs(IM(a)) : fabs(RE(a)))

// A team of `lanes` neighbouring threads, a power of two, works on each of `count` matrices.
// Threads beyond the last team touch no matrix, but have to reach every barrier.
#define JOIN_TEAM \
    const int me = LOCAL_ID, lane = me % (int)lanes, leader = me - lane; \
    const int is_active = THREAD_ID / lanes < count; \
    const i64 matrix = is_active ? THREAD_ID / lanes : 0;

// Combines the team's cells of local arrays into the leader's, or into the first FEW.
// STEP folds `other` into `me`.
#define TEAM_REDUCE(STEP) TEAM_REDUCE_TO(1, STEP)
#define TEAM_REDUCE_TO(FEW, STEP) \
    LOCAL_BARRIER; \
    for (int gap = lanes / 2; gap >= FEW; gap /= 2) { \
        const int other = me + gap; \
        if (lane < gap) { STEP } \
        LOCAL_BARRIER; \
    }

// Replaces a real variable by its sum over the team, through the local array `sums`.
#define TEAM_SUM(variable) \
    sums[me] = variable; \
    TEAM_REDUCE(sums[me] += sums[other];) \
    variable = sums[leader]; \
    LOCAL_BARRIER;
