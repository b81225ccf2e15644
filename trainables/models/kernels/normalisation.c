// Batch normalisation, an optional shortcut and ReLU in one, since each pass over the maps waits for memory.

#include "vectors.h"

// Rows that are summed in float32 before they are added to a float64 total.
#define RUN 64

#define EACH_RUN \
    for (long first = rows * part / parts, end = rows * (part + 1) / parts; first < end; first += RUN) \
        for (long lane = 0; lane < channels; lane += 2 * LANES)
// `at` is the place in the maps, and `own` that among the channels.
#define EACH_VECTOR \
    for (long row = first; row < smaller(first + RUN, end); row++) \
        UNROLLED for (long half = 0, own = lane, at = row * channels + lane; half < 2; \
                      half++, own += LANES, at += LANES)

// NaN is kept, so that a run that diverges is seen to.
INLINE vector where_active(vector activation, vector values) { return (vector)((mask)values & ~(activation <= 0)); }

INLINE void add_up(vector sums[2][2], double *totals, long channels) {
    for (int kind = 0; kind < 2; kind++)
        for (int lane = 0; lane < 2 * LANES; lane++)
            totals[kind * channels + lane] += sums[kind][lane / LANES][lane % LANES];
}

// totals: (parts, 2, channels), zero on entry: the sums of y - centre and of its square.
void moments(const float *y, const float *centre, double *totals, long rows, long channels, long parts) {
    EACH_PART EACH_RUN {
        vector sums[2][2] = {0};
        EACH_VECTOR {
            vector centred = load(y + at) - load(centre + own);
            sums[0][half] += centred, sums[1][half] += centred * centred;
        }
        add_up(sums, totals + part * 2 * channels + lane, channels);
    }
}

void activate(const float *y, const float *mean, const float *scale, const float *bias, const float *shortcut,
              float *out, long rows, long channels, long parts) {
    EACH_PART EACH_RUN EACH_VECTOR {
        vector value = (load(y + at) - load(mean + own)) * load(scale + own) + load(bias + own);
        if (shortcut) value += load(shortcut + at);
        store(out + at, where_active(value, value));
    }
}

// The gradient before the ReLU. Without a shortcut, the activation is computed again, which saves reading it.
#define PASSED(centred) \
    where_active(out ? load(out + at) : (centred) * load(scale + own) + load(bias + own), load(gradient + at))

// totals: as for the moments, of that gradient and of its product with y - mean.
void gradient_moments(const float *y, const float *mean, const float *scale, const float *bias, const float *out,
                      const float *gradient, double *totals, long rows, long channels, long parts) {
    EACH_PART EACH_RUN {
        vector sums[2][2] = {0};
        EACH_VECTOR {
            vector centred = load(y + at) - load(mean + own), passed = PASSED(centred);
            sums[0][half] += passed, sums[1][half] += passed * centred;
        }
        add_up(sums, totals + part * 2 * channels + lane, channels);
    }
}

// level and slope: the parts of the gradient that the batch's mean and variance take back.
void activate_backward(const float *y, const float *mean, const float *scale, const float *bias, const float *out,
                       const float *gradient, const float *level, const float *slope, float *y_gradient,
                       float *shortcut_gradient, long rows, long channels, long parts) {
    EACH_PART EACH_RUN EACH_VECTOR {
        vector centred = load(y + at) - load(mean + own), passed = PASSED(centred);
        store(y_gradient + at, (passed - load(level + own) - centred * load(slope + own)) * load(scale + own));
        if (out) store(shortcut_gradient + at, passed);
    }
}
