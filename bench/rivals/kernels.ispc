// Names in capitals come from the workloads' modules, through -D. Each kernel is a task for one chunk or row.

#define FOR_CHUNK(i, chunk, count) foreach (i = taskIndex * chunk ... min((uniform int)(taskIndex + 1) * chunk, count))

typedef float<3> float3;

static inline float length(float x, float y) { return sqrt(x * x + y * y); }
static inline float length(float3 v) { return sqrt(v.x * v.x + v.y * v.y + v.z * v.z); }

#if defined(WORKLOAD_saxpy)

task void part(uniform float x[], uniform float y[], uniform float a, uniform int count) {
    FOR_CHUNK(i, 16384, count) { y[i] += a * x[i]; }
}

export void run(uniform float x[], uniform float y[], uniform float a, uniform int count) {
    launch[count / 16384 + 1] part(x, y, a, count);
}

#elif defined(WORKLOAD_mandelbrot)

task void part(uniform int image[], uniform float pitch, uniform int size) {
    uniform int row = taskIndex;
    foreach (column = 0 ... size) {
        float cx = LEFT + column * pitch, cy = TOP + row * pitch, x = 0, y = 0;
        int steps = 0;
        // Escaped lanes go on computing, which keeps masks out of the chain of dependent operations.
        bool is_inside = true;
        for (uniform int step = 0; step < MAX_STEPS; ++step) {
            is_inside &= x * x + y * y <= 4;
            if (!any(is_inside)) break;
            steps += is_inside ? 1 : 0;
            float next_x = x * x + (cx - y * y);
            y = (x + x) * y + cy;
            x = next_x;
        }
        image[row * size + column] = steps;
    }
}

export void run(uniform int image[], uniform float pitch, uniform int size) {
    launch[size] part(image, pitch, size);
}

#elif defined(WORKLOAD_nbody)

task void part(uniform float columns[], uniform float out[], uniform int count) {
    uniform float *uniform x = columns, *uniform y = columns + count, *uniform z = columns + 2 * count;
    uniform float *uniform mass = columns + 3 * count;
    FOR_CHUNK(i, 64, count) {
        float3 position = {x[i], y[i], z[i]}, total = {0, 0, 0};
        for (uniform int j = 0; j < count; ++j) {
            float3 other = {x[j], y[j], z[j]};
            float3 offset = other - position;
            float inverse = rsqrt(SOFTENING + offset.x * offset.x + offset.y * offset.y + offset.z * offset.z);
            total += offset * (mass[j] * inverse * inverse * inverse);
        }
        out[i] = total.x;
        out[count + i] = total.y;
        out[2 * count + i] = total.z;
    }
}

export void run(uniform float columns[], uniform float out[], uniform int count) {
    launch[count / 64 + 1] part(columns, out, count);
}

#elif defined(WORKLOAD_sphere_tracing)

static inline float distance(float3 p) {
    float ball = length(p) - BALL;
    float torus = length(length(p.x, p.z) - RING, p.y) - TUBE;
    float3 outside = {max(abs(p.x - BOX_X) - BOX_HALF, 0.f), max(abs(p.y) - BOX_HALF, 0.f), max(abs(p.z) - BOX_HALF, 0.f)};
    return min(min(p.y - FLOOR, ball), min(torus, length(outside) - BOX_ROUNDING));
}

task void part(uniform float image[], uniform float pitch, uniform int size) {
    uniform int row = taskIndex;
    foreach (column = 0 ... size) {
        float3 eye = {0, EYE_Y, EYE_Z}, direction = {(column + 0.5f) * pitch - 1, 1 - (row + 0.5f) * pitch, -1.5f};
        direction = direction * (1 / length(direction));
        float depth = 0;
        for (uniform int step = 0; step < MAX_STEPS; ++step) {
            // A ray that has stopped finds the same gap again, so it needs no mask of its own.
            float gap = distance(eye + direction * depth);
            bool is_marching = (gap >= NEAR) & (depth <= FAR);
            if (!any(is_marching)) break;
            depth = is_marching ? depth + gap : depth;
        }
        image[row * size + column] = min(depth, FAR);
    }
}

export void run(uniform float image[], uniform float pitch, uniform int size) {
    launch[size] part(image, pitch, size);
}

#elif defined(WORKLOAD_black_scholes)

// ISPC 1.17 has no erf. This is Abramowitz and Stegun's formula 26.2.17, good to f32's precision.
static inline float normal_cdf(float x) {
    float t = rcp(1 + 0.2316419f * abs(x));
    float series = t * (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
    float tail = 0.39894228f * exp(-0.5f * x * x) * series;
    return x > 0 ? 1 - tail : tail;
}

task void part(uniform float spot[], uniform float strike[], uniform float years[], uniform float calls[],
               uniform float puts[], uniform int count) {
    FOR_CHUNK(i, 16384, count) {
        float spread = VOLATILITY * sqrt(years[i]), present = strike[i] * exp(-RATE * years[i]);
        float d1 = (log(spot[i] / strike[i]) + DRIFT * years[i]) / spread;
        float call = spot[i] * normal_cdf(d1) - present * normal_cdf(d1 - spread);
        float put = call - spot[i] + present;
        calls[i] = call;
        puts[i] = put;
    }
}

export void run(uniform float spot[], uniform float strike[], uniform float years[], uniform float calls[],
                uniform float puts[], uniform int count) {
    launch[count / 16384 + 1] part(spot, strike, years, calls, puts, count);
}

#endif
