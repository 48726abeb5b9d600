"""Ground-truth benchmark of explanation methods: python -m benchmarks.accuracy.leaderboard"""
