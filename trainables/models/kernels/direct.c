// 3x3 convolution with padding 1 and any stride or number of inputs: each pixel's patch, times the filters.

#include "vectors.h"

// Patches that are copied out together, so that they stay in the cache.
#define BLOCK 48
#define PADDED(length) (((length) + 15) / 16 * 16)

INLINE void move(float *pixels, float *patch, long length, int back) {
    if (!back) memcpy(patch, pixels, length * sizeof(float));
    else if (length % LANES) for (long k = 0; k < length; k++) pixels[k] += patch[k];
    else for (long k = 0; k < length; k += LANES) store(pixels + k, load(pixels + k) + load(patch + k));
}

// Copy the patches of `count` output pixels out of the maps, or with `back`, add them to the maps.
INLINE void move_patches(float *all, Maps in, Maps out, long stride, long first, long count, float *patch, long length,
                         int back) {
    long image = first / (out.height * out.width), row = first / out.width % out.height, column = first % out.width;
    for (; count--; patch += length) {
        long top = row * stride - 1, left = column * stride - 1;
        if (back && !row && !column) clear_image(all, in, image);
        if (inside(in, top, left) && inside(in, top + 2, left + 2))
            UNROLLED for (int i = 0; i < 3; i++)
                move(all + offset(in, image, top + i, left), patch + i * 3 * in.channels, 3 * in.channels, back);
        else
            for (int tap = 0; tap < 9; tap++) {
                long i = top + tap / 3, j = left + tap % 3;
                if (inside(in, i, j)) move(all + offset(in, image, i, j), patch + tap * in.channels, in.channels, back);
                else memset(patch + tap * in.channels, 0, in.channels * sizeof(float));
            }
        if (++column == out.width) column = 0, row++;
        if (row == out.height) row = 0, image++;
    }
}

// With a y_gradient this is the backward pass: `filters` are transposed, and `result` is the gradient of x.
INLINE void pass(float *x, const float *filters, const float *y_gradient, float *result, float *filter_gradient,
                 long first, long end, long height, long width, long stride, long inputs, long outputs) {
    Maps in = {height, width, inputs}, out = {(height - 1) / stride + 1, (width - 1) / stride + 1, outputs};
    long length = PADDED(9 * inputs);
    ZEROED(patches, BLOCK * length);
    ZEROED(products, BLOCK * outputs);
    EACH_BLOCK(first * out.height * out.width, end * out.height * out.width) {
        move_patches(x, in, out, stride, start, count, patches, length, 0);
        if (!y_gradient) {
            multiply(patches, length, 1, filters, products, count, 9 * inputs, outputs, 0);
            memcpy(result + start * outputs, products, count * outputs * sizeof(float));
            continue;
        }
        memcpy(products, y_gradient + start * outputs, count * outputs * sizeof(float));
        multiply(patches, 1, length, products, filter_gradient, 9 * inputs, count, outputs, 1);
        if (!result) continue;
        multiply(products, outputs, 1, filters, patches, count, outputs, length, 0);
        move_patches(result, in, out, stride, start, count, patches, length, 1);
    }
}

// filters: (9 * inputs, padded with zeros, outputs). filter_gradients: one such for each part, zero on entry.
void direct(float *x, const float *filters, const float *y_gradient, float *result, float *filter_gradients,
            long images, long height, long width, long inputs, long outputs, long stride, long parts) {
    EACH_PART {
#define PASS(...) pass(x, filters, y_gradient, result, filter_gradients + part * PADDED(9 * inputs) * outputs, \
                       images * part / parts, images * (part + 1) / parts, height, width, stride, __VA_ARGS__)
        // Known widths turn most addresses into constants.
        if (inputs == 1 && outputs == 16) PASS(1, 16);
        else if (inputs == 3 && outputs == 16) PASS(3, 16);
        else if (inputs == 16 && outputs == 32) PASS(16, 32);
        else if (inputs == 32 && outputs == 64) PASS(32, 64);
        else PASS(inputs, outputs);
    }
}
