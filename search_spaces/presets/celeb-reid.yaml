preset: prcc
data: {format: celeb_reid}
train: {cal_start: null}   # the set has no clothes labels
