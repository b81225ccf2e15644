"""How much score a search loses against the best setting, by replaying it on recorded curves."""
