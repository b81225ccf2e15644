// 3x3 convolution with padding 1, by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).
// A 6x6 input tile and a filter each become 36 numbers, whose products give a 4x4 output tile: a quarter of the
// usual multiplications. The backward pass applies the transposes of the same three linear steps.

#include "vectors.h"

// Tiles that are transformed together, so that they stay in the cache.
#define BLOCK 48
// The odd 16 keeps the 36 planes out of each other's cache sets.
#define PLANE(channels) (BLOCK * (channels) + 16)

typedef struct { long image, top, left; } Tile;
typedef void Transform(const vector *from, vector *to);

INLINE void spread_input(const vector *d, vector *v) {
    vector a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
    v[0] = 4 * d[0] - 5 * d[2] + d[4];
    v[1] = a + b, v[2] = a - b, v[3] = c + 2 * e, v[4] = c - 2 * e;
    v[5] = 4 * d[1] - 5 * d[3] + d[5];
}

INLINE void spread_input_transposed(const vector *v, vector *d) {
    vector a = v[1] + v[2], b = v[1] - v[2], c = v[3] + v[4], e = v[3] - v[4];
    d[0] = 4 * v[0], d[1] = 4 * (v[5] - b) - 2 * e, d[2] = -c - 5 * v[0] - 4 * a;
    d[3] = b + 2 * e - 5 * v[5], d[4] = v[0] + a + c, d[5] = v[5];
}

INLINE void gather_output(const vector *m, vector *y) {
    vector a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    y[0] = m[0] + a + c, y[1] = b + 2 * e, y[2] = a + 4 * c, y[3] = b + 8 * e + m[5];
}

INLINE void gather_output_transposed(const vector *y, vector *m) {
    vector a = y[0] + y[2], b = y[1] + y[3], c = y[0] + 4 * y[2], e = y[1] + 4 * y[3];
    m[0] = y[0], m[1] = a + b, m[2] = a - b, m[3] = c + 2 * e, m[4] = c - 2 * e, m[5] = y[3];
}

INLINE long tiles_in(Maps maps) { return ((maps.height + 3) / 4) * ((maps.width + 3) / 4); }

// An input tile has a side of 6 and reaches one pixel beyond the output tile, whose side is 4.
INLINE Tile tile_at(Maps maps, long number, int side) {
    long across = (maps.width + 3) / 4, own = number % tiles_in(maps), border = side == 6;
    return (Tile){number / tiles_in(maps), own / across * 4 - border, own % across * 4 - border};
}

// Most tiles lie wholly within their image, and those need no test for each pixel.
INLINE int interior(Maps maps, Tile tile, int side) {
    return inside(maps, tile.top, tile.left) && inside(maps, tile.top + side - 1, tile.left + side - 1);
}

// The same row of the tile below, a part for each lane. The hardware does not foresee that jump.
INLINE void prefetch_below(const float *start, Maps maps, long lane) {
    const float *below = start + 4 * maps.width * maps.channels + 3 * lane;
    __builtin_prefetch(below, 0, 2);
    __builtin_prefetch(below + 2 * LANES, 0, 2);
}

INLINE void to_planes(const float *from, Maps maps, Tile tile, int side, int whole, Transform change, float *planes) {
    for (long lane = 0; lane < maps.channels; lane += LANES) {
        vector line[6], rows[6][6], changed[6];
        for (int i = 0; i < side; i++) {
            const float *start = from + offset(maps, tile.image, tile.top + i, tile.left) + lane;
            UNROLLED for (int j = 0; j < side; j++)
                line[j] = whole || inside(maps, tile.top + i, tile.left + j) ? load(start + j * maps.channels) : ZERO;
            prefetch_below(start, maps, lane);
            change(line, rows[i]);
        }
        for (int j = 0; j < 6; j++) {
            UNROLLED for (int i = 0; i < side; i++) line[i] = rows[i][j];
            change(line, changed);
            UNROLLED for (int i = 0; i < 6; i++) store(planes + (j * 6 + i) * PLANE(maps.channels) + lane, changed[i]);
        }
    }
}

// Input tiles overlap, so they are added up.
INLINE void from_planes(const float *planes, Maps maps, Tile tile, int side, int whole, Transform change, float *to) {
    for (long lane = 0; lane < maps.channels; lane += LANES) {
        vector line[6], columns[6][6], changed[6];
        for (int j = 0; j < 6; j++) {
            UNROLLED for (int i = 0; i < 6; i++) line[i] = load(planes + (j * 6 + i) * PLANE(maps.channels) + lane);
            change(line, columns[j]);
        }
        for (int i = 0; i < side; i++) {
            float *start = to + offset(maps, tile.image, tile.top + i, tile.left) + lane;
            prefetch_below(start, maps, lane);
            UNROLLED for (int j = 0; j < 6; j++) line[j] = columns[j][i];
            change(line, changed);
            UNROLLED for (int j = 0; j < side; j++)
                if (whole || inside(maps, tile.top + i, tile.left + j)) {
                    float *pixel = start + j * maps.channels;
                    store(pixel, side == 6 ? changed[j] + load(pixel) : changed[j]);
                }
        }
    }
}

INLINE void spread(const float *from, Maps maps, long first, long count, int side, Transform change, float *planes) {
    for (long place = 0; place < count; place++, planes += maps.channels) {
        Tile tile = tile_at(maps, first + place, side);
        if (interior(maps, tile, side)) to_planes(from, maps, tile, side, 1, change, planes);
        else to_planes(from, maps, tile, side, 0, change, planes);
    }
}

INLINE void gather(const float *planes, Maps maps, long first, long count, int side, Transform change, float *to) {
    for (long place = 0; place < count; place++, planes += maps.channels) {
        Tile tile = tile_at(maps, first + place, side);
        if (tile.top < 0 && tile.left < 0) clear_image(to, maps, tile.image);
        if (interior(maps, tile, side)) from_planes(planes, maps, tile, side, 1, change, to);
        else from_planes(planes, maps, tile, side, 0, change, to);
    }
}

// With a y_gradient this is the backward pass: `filters` are transposed, and `result` is the gradient of x.
INLINE void pass(const float *x, const float *filters, const float *y_gradient, float *result, float *filter_gradient,
                 long first, long end, long height, long width, long inputs, long outputs) {
    Maps in = {height, width, inputs}, out = {height, width, outputs};
    ZEROED(tiles, 36 * PLANE(inputs));
    ZEROED(products, 36 * PLANE(outputs));
    EACH_BLOCK(first * tiles_in(in), end * tiles_in(in)) {
        spread(x, in, start, count, 6, spread_input, tiles);
        if (y_gradient) spread(y_gradient, out, start, count, 4, gather_output_transposed, products);
        for (long plane = 0, filter = 0; plane < 36; plane++, filter += inputs * outputs) {
            float *tile = tiles + plane * PLANE(inputs), *product = products + plane * PLANE(outputs);
            if (y_gradient) {
                multiply(tile, 1, inputs, product, filter_gradient + filter, inputs, count, outputs, 1);
                if (result) multiply(product, outputs, 1, filters + filter, tile, count, outputs, inputs, 0);
            } else
                multiply(tile, inputs, 1, filters + filter, product, count, inputs, outputs, 0);
        }
        if (!y_gradient) gather(products, out, start, count, 4, gather_output, result);
        else if (result) gather(tiles, in, start, count, 6, spread_input_transposed, result);
    }
}

// The stride is 1. filters: (36, inputs, outputs). filter_gradients: one such for each part, zero on entry.
void winograd(const float *x, const float *filters, const float *y_gradient, float *result, float *filter_gradients,
              long images, long height, long width, long inputs, long outputs, long stride, long parts) {
    EACH_PART {
#define PASS(...) pass(x, filters, y_gradient, result, filter_gradients + part * 36 * inputs * outputs, \
                       images * part / parts, images * (part + 1) / parts, height, width, __VA_ARGS__)
        // Known widths turn most addresses into constants.
        if (inputs == 16 && outputs == 16) PASS(16, 16);
        else if (inputs == 32 && outputs == 32) PASS(32, 32);
        else if (inputs == 64 && outputs == 64) PASS(64, 64);
        else PASS(inputs, outputs);
    }
}
