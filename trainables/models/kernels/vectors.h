// Tensors are float32 and channels-last, and channel counts are multiples of 16.
// Work is cut into one fixed part for each thread, and sums are kept by part, so that results repeat exactly.

#include <string.h>

#define LANES 8
#define ZERO ((vector){0})
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 6")
#define EACH_PART _Pragma("omp parallel for num_threads(parts)") for (long part = 0; part < parts; part++)

typedef float vector __attribute__((vector_size(4 * LANES)));
typedef float in_memory __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int mask __attribute__((vector_size(4 * LANES)));

INLINE vector load(const float *address) { return *(const in_memory *)address; }
INLINE void store(float *address, vector values) { *(in_memory *)address = values; }
INLINE long smaller(long a, long b) { return a < b ? a : b; }

typedef struct { long height, width, channels; } Maps;

INLINE int inside(Maps maps, long row, long column) {
    return (unsigned long)row < (unsigned long)maps.height && (unsigned long)column < (unsigned long)maps.width;
}

INLINE long offset(Maps maps, long image, long row, long column) {
    return ((image * maps.height + row) * maps.width + column) * maps.channels;
}

// `height` rows of product = left times right, or with `add`, product += that. The sums stay in registers.
INLINE void multiply_rows(const float *left, long row_step, long depth_step, const float *right, float *product,
                          int height, long depth, long columns, int add) {
    vector sums[6][2];
    UNROLLED for (int i = 0; i < height; i++) UNROLLED for (int j = 0; j < 2; j++)
        sums[i][j] = add ? load(product + i * columns + j * LANES) : ZERO;
    _Pragma("GCC unroll 4") for (long k = 0; k < depth; k++)
        UNROLLED for (int i = 0; i < height; i++) UNROLLED for (int j = 0; j < 2; j++)
            sums[i][j] += left[i * row_step + k * depth_step] * load(right + k * columns + j * LANES);
    UNROLLED for (int i = 0; i < height; i++) UNROLLED for (int j = 0; j < 2; j++)
        store(product + i * columns + j * LANES, sums[i][j]);
}

// Of shapes (rows, depth) and (depth, columns). Rows are read and written up to the next multiple of 4.
INLINE void multiply(const float *left, long row_step, long depth_step, const float *right, float *product, long rows,
                     long depth, long columns, int add) {
    rows = (rows + 3) / 4 * 4;
    for (long column = 0; column < columns; column += 2 * LANES) {
#define ROWS(height) multiply_rows(left + row * row_step, row_step, depth_step, right + column, \
                                   product + row * columns + column, height, depth, columns, add)
        long row = 0;
        for (; rows - row >= 6 && rows - row != 8; row += 6) ROWS(6);
        for (; row < rows; row += 4) ROWS(4);
    }
}

INLINE void clear_image(float *all, Maps maps, long image) {
    memset(all + offset(maps, image, 0, 0), 0, offset(maps, 1, 0, 0) * sizeof(float));
}

#define EACH_BLOCK(from, to) \
    for (long start = (from), count; (count = smaller(BLOCK, (to) - start)) > 0; start += BLOCK)
#define ZEROED(name, size) float name[size] __attribute__((aligned(64))); memset(name, 0, sizeof name)
