// The example in CUDA C. MAX_BOUNCES, GLASS_INDEX, EPSILON and FAR are declared before this text.

constexpr float PI = 3.14159265f;

__device__ float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ float3 operator-(float3 a, float3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ float3 operator*(float3 a, float3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
__device__ float3 operator*(float3 a, float s) { return {a.x * s, a.y * s, a.z * s}; }
__device__ float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ float3 normalize(float3 a) { return a * rsqrtf(dot(a, a)); }
__device__ float3 reflect(float3 a, float3 normal) { return a - normal * (2.0f * dot(a, normal)); }

// The sequences of lc.Random: xoshiro128++, started by SplitMix64.
struct Random {
    unsigned a, b, c, d;

    static __device__ unsigned long long mix(unsigned long long x) {
        x += 0x9E3779B97F4A7C15ull;
        x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
        x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
        return x ^ (x >> 31);
    }

    static __device__ unsigned rotate(unsigned x, int count) { return (x << count) | (x >> (32 - count)); }

    __device__ Random(int seed, int stream) {
        unsigned long long mixed = mix(seed), high = mix(mixed + stream), low = mix(mixed + high);
        a = low, b = low >> 32, c = high, d = high >> 32;
    }

    __device__ float uniform() {
        unsigned bits = rotate(a + d, 7) + a, mixed_c = c ^ a, mixed_d = d ^ b;
        a ^= mixed_d;
        c = mixed_c ^ (b << 9);
        b ^= mixed_c;
        d = rotate(mixed_d, 11);
        return (bits >> 8) * (1.0f / (1 << 24));
    }
};

enum Finish { DIFFUSE, MIRROR, GLASS, LIGHT };
struct Material { float3 color; int finish; };
struct Sphere { float3 center; float radius; Material material; };
struct Rectangle { float3 corner, side_u, side_v, normal; Material material; };
struct Hit { float distance; float3 normal; Material material; };

struct Scene {
    const Sphere* __restrict__ spheres;
    int sphere_count;
    const Rectangle* __restrict__ rectangles;
    int rectangle_count;
};

__device__ Hit intersect(const Scene& scene, float3 origin, float3 direction) {
    Hit hit = {FAR};
    for (int i = 0; i < scene.sphere_count; ++i) {
        const Sphere& sphere = scene.spheres[i];
        float3 offset = sphere.center - origin;
        float middle = dot(offset, direction);
        float squared = sphere.radius * sphere.radius - dot(offset, offset) + middle * middle;
        if (squared > 0.0f) {
            float half_chord = sqrtf(squared);
            float distance = middle - half_chord > EPSILON ? middle - half_chord : middle + half_chord;
            if (EPSILON < distance && distance < hit.distance)
                hit = {distance, (direction * distance - offset) * (1.0f / sphere.radius), sphere.material};
        }
    }
    for (int i = 0; i < scene.rectangle_count; ++i) {
        const Rectangle& rectangle = scene.rectangles[i];
        float3 offset = rectangle.corner - origin;
        float distance = dot(offset, rectangle.normal) / dot(direction, rectangle.normal);
        if (EPSILON < distance && distance < hit.distance) {
            float3 point = direction * distance - offset, u = rectangle.side_u, v = rectangle.side_v;
            float along_u = dot(point, u), along_v = dot(point, v);
            if (0.0f <= along_u && along_u <= dot(u, u) && 0.0f <= along_v && along_v <= dot(v, v))
                hit = {distance, rectangle.normal, rectangle.material};
        }
    }
    return hit;
}

__device__ float3 direct_light(const Scene& scene, float3 point, float3 normal, Random& rng) {
    const Rectangle& light = scene.rectangles[0];
    float u = rng.uniform(), v = rng.uniform();
    float3 offset = light.corner + light.side_u * u + light.side_v * v - point, direction = normalize(offset);
    float leaving = dot(normal, direction), arriving = -dot(light.normal, direction);
    if (leaving <= 0.0f || arriving <= 0.0f || intersect(scene, point, direction).material.finish != LIGHT)
        return {};
    float area = sqrtf(dot(light.side_u, light.side_u) * dot(light.side_v, light.side_v));
    return light.material.color * (leaving * arriving * area / (PI * dot(offset, offset)));
}

__device__ float3 diffuse_bounce(float3 normal, Random& rng) {
    float z = 1.0f - 2.0f * rng.uniform(), angle = 2.0f * PI * rng.uniform(), radius = sqrtf(1.0f - z * z);
    return normal * 1.0001f + make_float3(radius * cosf(angle), radius * sinf(angle), z);
}

__device__ float3 glass_bounce(float3 direction, float3 normal, bool is_entering, Random& rng) {
    constexpr float root = (GLASS_INDEX - 1.0f) / (GLASS_INDEX + 1.0f), head_on = root * root;
    float ratio = is_entering ? 1.0f / GLASS_INDEX : GLASS_INDEX, incoming = -dot(direction, normal);
    float outgoing = sqrtf(fmaxf(1.0f - ratio * ratio * (1.0f - incoming * incoming), 0.0f));
    float rest = 1.0f - (is_entering ? incoming : outgoing);
    if (rng.uniform() < head_on + (1.0f - head_on) * rest * rest * rest * rest * rest)
        return reflect(direction, normal);
    return direction * ratio + normal * (ratio * incoming - outgoing);
}

__device__ float3 radiance(const Scene& scene, float3 point, float3 direction, Random& rng) {
    float3 total = {}, weight = {1.0f, 1.0f, 1.0f};
    bool sees_light = true;
    for (int bounce = 0; bounce < MAX_BOUNCES; ++bounce) {
        Hit hit = intersect(scene, point, direction);
        if (hit.distance == FAR) break;
        point = point + direction * hit.distance;
        weight = weight * hit.material.color;
        bool is_front = dot(direction, hit.normal) < 0.0f;
        float3 normal = is_front ? hit.normal : hit.normal * -1.0f;
        int finish = hit.material.finish;
        if (finish == LIGHT) {
            if (sees_light && is_front) total = total + weight;
            break;
        }
        if (finish == MIRROR) {
            direction = reflect(direction, normal);
        } else if (finish == GLASS) {
            direction = glass_bounce(direction, normal, is_front, rng);
        } else {
            total = total + weight * direct_light(scene, point, normal, rng);
            direction = diffuse_bounce(normal, rng);
        }
        direction = normalize(direction);
        sees_light = finish != DIFFUSE;
        if (bounce >= 3) {
            float survival = fminf(fmaxf(weight.x, fmaxf(weight.y, weight.z)), 0.95f);
            if (rng.uniform() >= survival) break;
            weight = weight * (1.0f / survival);
        }
    }
    return total;
}

extern "C" __global__ void add_samples(
    float3* __restrict__ image, int size, const Sphere* __restrict__ spheres, int sphere_count,
    const Rectangle* __restrict__ rectangles, int rectangle_count, int first, int count
) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= size || row >= size) return;
    Scene scene = {spheres, sphere_count, rectangles, rectangle_count};
    int pixel = row * size + column;
    for (int sample = first; sample < first + count; ++sample) {
        Random rng(sample, pixel);
        float x = (column + rng.uniform()) / size - 0.5f, y = (row + rng.uniform()) / size - 0.5f;
        float3 direction = normalize(make_float3(x, -y, -1.4f));
        image[pixel] = image[pixel] + radiance(scene, make_float3(0.0f, 1.0f, 3.8f), direction, rng);
    }
}
