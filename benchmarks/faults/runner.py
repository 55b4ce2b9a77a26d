"""Runs the conversations against `gearbox serve` while rewriting its config and killing its process."""

import asyncio
import random
from statistics import median

import psutil

from benchmarks.faults.conversation import FaultConversation
from benchmarks.faults.fault_injector import FaultInjector
from benchmarks.faults.report import FaultReport
from tests.support.gearbox import GearboxProcess
from tests.support.provider import PATHS, FakeProvider

KILL_PHASE_FRACTION = 0.5
"""Kills occur in this first fraction of the run. One process serves the rest, so leaks are measurable."""
MAX_GROWTH_MEGABYTES = 32
"""The limit allows for the histories, which grow throughout the run and stay in memory."""
REWRITE_INTERVAL_SECONDS = 0.7


class FaultRunner:
    def __init__(self, directory, requests, conversations, kills, seed):
        self._directory, self._seed = directory, seed
        self._request_limit, self._conversation_count = requests, conversations
        self._rng, self._report = random.Random(seed), FaultReport()
        self._kill_indexes = set(self._rng.sample(range(1, int(requests * KILL_PHASE_FRACTION)), kills))
        self._request_count, self._samples = 0, []
        self._process_lock = asyncio.Lock()

    async def run_conversations(self):
        provider = await FakeProvider().start()
        gearbox = self._gearbox = GearboxProcess(self._directory, provider)
        injector = FaultInjector(provider, self._report)
        self._write_config(0)
        try:
            await gearbox.launch()
            rewrite_task = asyncio.create_task(self._rewrite_config())
            try:
                async with asyncio.TaskGroup() as group:
                    for number in range(self._conversation_count):
                        conversation = FaultConversation(number, self._seed, gearbox, injector, self._report)
                        group.create_task(self._run_conversation(conversation))
            finally:
                rewrite_task.cancel()
        finally:
            await gearbox.close()
            await provider.stop()
        self._check_log(gearbox.log.read_text())
        self._check_growth()
        return self._report

    async def _run_conversation(self, conversation):
        while True:
            async with self._process_lock:  # no request starts while Gearbox is restarting
                if self._request_count == self._request_limit:
                    return
                self._request_count += 1
                await self._kill_or_sample_process()
            self._report.counts["requests"] += 1
            await conversation.run_step()

    async def _kill_or_sample_process(self):
        if self._request_count in self._kill_indexes:
            await self._gearbox.stop()
            self._report.counts["kills"] += 1
            self._write_config(self._request_count)  # Gearbox cannot start with an invalid config
            await self._gearbox.launch()
        elif (
            self._request_count > self._request_limit * KILL_PHASE_FRACTION and self._request_count % 10 == 0
        ):
            process = psutil.Process(self._gearbox.process.pid)
            descriptor_count = process.num_handles() if psutil.WINDOWS else process.num_fds()
            self._samples.append((process.memory_info().rss / 2**20, descriptor_count))

    async def _rewrite_config(self):
        while True:
            await asyncio.sleep(REWRITE_INTERVAL_SECONDS)
            async with self._process_lock:
                if (text := self._rng.choice((None, None, "routes: [", ""))) is None:
                    self._write_config(self._request_count)
                else:
                    self._gearbox.config_file.write_text(text)

    def _write_config(self, version):
        stages = {
            "sections": [{"name": "rules", "text": f"Rules, version {version}."}],
            "gear": {"default": "max", "fast": {"text": f"Be quick, version {version}."}},
            "effort": {"max": "high"},
            "vision": {"mode": "text-only", "reader": "reader"},
            "plans": {"mode": "on"},
        }
        routes = {name: {"upstream": {"protocols": [name]}, **stages} for name in PATHS}
        routes["reader"] = {"models": {"*": {"images": True}}}
        self._gearbox.write_config(routes)

    def _check_log(self, log):
        counts = self._report.counts
        counts["config: applied"] = log.count("config applied")
        counts["config: rejected"] = log.count("config not applied")
        for line in log.splitlines():
            is_expected = line.startswith("{") and (
                '"level":"error"' not in line or "config not applied" in line
            )
            self._report.record_check("failure", is_expected, f"unexpected log line: {line}")

    def _check_growth(self):
        """Compare the second fifth of the samples with the last; the first fifth is the warm-up."""
        window_size = len(self._samples) // 5
        limits = ("memory", "MiB", MAX_GROWTH_MEGABYTES), ("descriptors", "open", self._conversation_count)
        for samples, (name, unit, max_growth) in zip(zip(*self._samples, strict=True), limits, strict=True):
            early_median, late_median = (
                median(samples[window_size : 2 * window_size]),
                median(samples[-window_size:]),
            )
            measurement = self._report.measurements[name] = f"{early_median:.0f} to {late_median:.0f} {unit}"
            self._report.record_check(name, late_median - early_median <= max_growth, measurement)
