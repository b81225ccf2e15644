"""Networks: fairtrial's own, and all of timm's."""
