import pytest
import torch

from pushgrasp.agents.diffusion_policy.horizon import RecedingHorizon
from pushgrasp.core.errors import InputError
from pushgrasp.networks.diffusion.denoiser import Denoiser, DenoiserConfig
from pushgrasp.networks.diffusion.policy import DiffusionPolicy, Horizons, StateEncoder
from pushgrasp.networks.diffusion.sampler import Sampler
from pushgrasp.networks.diffusion.schedule import NOISE_LEVEL_COUNT, add_noise, compute_alpha_bars
from pushgrasp.training.optimizers import AveragedAdamW

SHAPE = (6, 4, 3)
SCHEDULER_OPTIONS = {
    "num_train_timesteps": NOISE_LEVEL_COUNT,
    "beta_schedule": "squaredcos_cap_v2",
    "prediction_type": "v_prediction",
    "timestep_spacing": "trailing",
}


def create_generator(seed=0):
    return torch.Generator().manual_seed(seed)


def predict_arbitrary_velocity(noisy, level):
    return torch.sin(2 * noisy.roll(1, 2)) + level.reshape(-1, 1, 1) / NOISE_LEVEL_COUNT - 0.5


@pytest.mark.parametrize(("method", "steps"), [("ddpm", 100), ("ddpm", 10), ("ddim", 100), ("ddim", 10)])
def test_samplers_agree_with_diffusers(method, steps):
    import diffusers

    scheduler = (diffusers.DDPMScheduler if method == "ddpm" else diffusers.DDIMScheduler)(
        **SCHEDULER_OPTIONS
    )
    scheduler.set_timesteps(steps)
    generator = create_generator()
    extra = {"generator": generator} if method == "ddpm" else {"use_clipped_model_output": True}
    expected = torch.randn(SHAPE, generator=generator)
    for level in scheduler.timesteps:
        expected = scheduler.step(
            predict_arbitrary_velocity(expected, level), level, expected, **extra
        ).prev_sample
    actual = Sampler(method, steps).sample(predict_arbitrary_velocity, SHAPE, create_generator())
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(torch.tensor(compute_alpha_bars()), scheduler.alphas_cumprod)


def test_velocity_recovers_the_sample():
    torch.manual_seed(0)
    clean = torch.rand(SHAPE)
    noisy, level, velocity = add_noise(clean)
    alpha_bar = torch.tensor(compute_alpha_bars())[level, None, None]
    torch.testing.assert_close(alpha_bar.sqrt() * noisy - (1 - alpha_bar).sqrt() * velocity, clean)


def test_known_items_are_inpainted_at_every_step():
    known = torch.rand(6, 2, 3)

    def predict_velocity(noisy, level):
        assert torch.equal(noisy[:, :2], known)
        return predict_arbitrary_velocity(noisy, level)

    assert torch.equal(
        Sampler("ddpm", 10).sample(predict_velocity, SHAPE, create_generator(), known)[:, :2], known
    )


def test_temperature_scales_the_variance():
    def measure_variance(temperature):
        def predict_gaussian_velocity(noisy, level):
            alpha_bar = compute_alpha_bars()[level[0]]
            return (
                noisy * (alpha_bar * (1 - alpha_bar)) ** 0.5 * (1 - 0.04) / (0.04 * alpha_bar + 1 - alpha_bar)
            )

        return (
            Sampler("ddpm", 100, temperature)
            .sample(predict_gaussian_velocity, (500, 4, 3), create_generator())
            .var()
            .item()
        )

    assert measure_variance(0.25) == pytest.approx(measure_variance(1.0) / 4, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["unet", "transformer"])
def test_bimodal_distribution_keeps_both_modes(architecture):
    """An obstacle at x is passed on its left or on its right, never through the middle."""
    torch.manual_seed(0)
    config = DenoiserConfig(architecture, (32,))
    policy = DiffusionPolicy(StateEncoder(1, 1, width=8), 1, Horizons(1, 2, 1), config)
    optimizer = AveragedAdamW(policy, learning_rate=1e-2)
    for update in range(500):
        obstacle = torch.rand(128, 1, 1) * 0.6 - 0.3
        side = torch.randint(2, (128, 1, 1)) - 0.5
        optimizer.update(policy.compute_loss(obstacle, (obstacle + side).expand(-1, 2, -1)), update / 500)
    for sampler in (Sampler("ddpm", 100), Sampler("ddim", 10)):
        offsets = (
            optimizer.average.plan(torch.full((200, 1, 1), 0.2), sampler, create_generator())[:, 0] - 0.2
        )
        left, right = (((offsets - side).abs() < 0.2).float().mean() for side in (-0.5, 0.5))
        assert min(left, right) > 0.3
        assert left + right > 0.85


def test_transformer_is_causal():
    torch.manual_seed(0)
    denoiser = Denoiser(DenoiserConfig("transformer", (16, 16)), 4, 3, (2, 5))
    noisy, level, condition = torch.randn(SHAPE), torch.arange(6), torch.randn(6, 2, 5)
    changed = noisy.clone()
    changed[:, 2] += 1
    difference = (denoiser(changed, level, condition) - denoiser(noisy, level, condition)).abs().amax((0, 2))
    assert (difference > 1e-5).tolist() == [False, False, True, True]


def test_receding_horizon_replans_after_the_executed_steps():
    histories = []

    def plan(history):
        histories.append(history)
        return [f"{history[-1]}+{offset}" for offset in range(4)]

    control = RecedingHorizon(Horizons(observed=2, predicted=4, executed=2), plan)
    assert [control.step(time) for time in range(5)] == ["0+0", "0+1", "2+0", "2+1", "4+0"]
    assert histories == [[0, 0], [1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Sampler("euler"), "ddpm, ddim"),
        (lambda: Sampler(steps=101), "1 to 100"),
        (lambda: Horizons(1, 2, 3), "executed"),
        (lambda: Denoiser(DenoiserConfig("unet", (8, 8, 8)), 6, 2, (1, 4)), "multiple of 4"),
    ],
)
def test_invalid_settings_are_rejected(build, message):
    with pytest.raises(InputError, match=message):
        build()
